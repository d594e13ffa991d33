package certwatcher_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	upstream "sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
)

type chain = []*x509.Certificate

// A hierarchy has three roots, of which the first cross-signs the second, and
// every chain that an issuer below them might deliver.
type hierarchy struct {
	roots []*testcerts.Cert
	// issuers have as their Chain what is delivered behind a leaf.
	issuers []testcerts.Cert
}

func newHierarchy() hierarchy {
	older, newer, other := testcerts.NewCA("older"), testcerts.NewCA("newer"), testcerts.NewCA("other")
	past := time.Now().Add(-time.Minute)
	cross := older.CrossSign(newer)
	expiredCross := older.IntermediateFrom(testcerts.Spec{CommonName: "newer", Key: newer.Key, NotAfter: past})
	issuing, rekeyed, namesake := newer.Intermediate("issuing"), newer.Intermediate("issuing"), other.Intermediate("issuing")
	lapsed := older.IntermediateFrom(testcerts.Spec{CommonName: "lapsed", NotAfter: past})

	h := hierarchy{roots: []*testcerts.Cert{older, newer, other}}
	add := func(issuer *testcerts.Cert, delivered ...*testcerts.Cert) {
		variant := testcerts.Cert{X509: issuer.X509, Key: issuer.Key}
		for _, cert := range delivered {
			variant.Chain = append(variant.Chain, cert.X509)
		}
		h.issuers = append(h.issuers, variant)
	}
	add(older)
	add(newer)
	add(newer, cross)
	add(issuing)
	add(issuing, issuing)
	add(issuing, issuing, cross)
	add(issuing, issuing, expiredCross)
	add(issuing, issuing, newer)
	add(rekeyed)
	add(rekeyed, rekeyed)
	add(namesake, namesake)
	add(lapsed, lapsed)
	return h
}

// draw returns the files of a renewal, most often a good one.
func (h hierarchy) draw(t *testing.T, random *rand.Rand) testfs.Files {
	var spec testcerts.Spec
	switch random.IntN(12) {
	case 0:
		spec.NotAfter = time.Now().Add(-time.Minute)
	case 1:
		spec.NotBefore = time.Now().Add(time.Hour)
	case 2:
		spec.Usages = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	case 3:
		spec.Usages = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	case 4:
		key, err := ecdsa.GenerateKey(elliptic.P224(), cryptorand.Reader)
		require.NoError(t, err)
		spec.Key = key
	}
	return testfs.PairFiles(h.issuers[random.IntN(len(h.issuers))].Issue(spec))
}

// tableHoldsBack restates the manual's table "What stays in service", for a
// source with no CAs.
func tableHoldsBack(predecessor, renewal chain) bool {
	outOfDate := func(cert *x509.Certificate) bool {
		return time.Now().Before(cert.NotBefore) || time.Now().After(cert.NotAfter)
	}
	cannotWork := func(c chain) bool {
		return outOfDate(c[0]) || c[0].PublicKey.(*ecdsa.PublicKey).Curve == elliptic.P224()
	}
	switch {
	case cannotWork(predecessor):
		return false
	case cannotWork(renewal):
		return true
	case len(renewal) > 1:
		return outOfDate(renewal[1]) && !slices.ContainsFunc(predecessor, outOfDate)
	default:
		return bytes.Equal(renewal[0].RawIssuer, predecessor[0].RawIssuer) && len(predecessor) > 1 && !outOfDate(predecessor[1])
	}
}

func sameChain(a, b chain) bool { return slices.EqualFunc(a, b, (*x509.Certificate).Equal) }

func describe(c chain) (text string) {
	for _, cert := range c {
		text += fmt.Sprintf("[%s by %s, serial %.4s]", cert.Subject.CommonName, cert.Issuer.CommonName, cert.SerialNumber.Text(16))
	}
	return text
}

// A watcher is either of the two.
type watcher interface {
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	ReadCertificate() error
	Start(context.Context) error
}

// A comparison has both watchers on one pair of files.
type comparison struct {
	t            *testing.T
	site         *testfs.Site
	ours, theirs watcher
	// versions are the chains that the certificate file has held, and loadable
	// those of them that had their key beside them.
	versions, loadable []chain
}

func (c *comparison) served(w watcher) (served chain) {
	cert, err := w.GetCertificate(nil)
	require.NoError(c.t, err)
	for _, der := range cert.Certificate {
		parsed, err := x509.ParseCertificate(der)
		require.NoError(c.t, err)
		served = append(served, parsed)
	}
	return served
}

// noteVersion records what the files hold, which may be half written.
func (c *comparison) noteVersion() {
	rest, _ := os.ReadFile(c.site.Cert)
	var version chain
	for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
		cert, err := x509.ParseCertificate(block.Bytes)
		require.NoError(c.t, err)
		version = append(version, cert)
	}
	c.versions = append(c.versions, version)
	if _, err := tls.LoadX509KeyPair(c.site.Cert, c.site.Key); err == nil {
		c.loadable = append(c.loadable, version)
	}
}

// readBoth ignores errors, because half-written and held-back files are expected.
func (c *comparison) readBoth() {
	_ = c.theirs.ReadCertificate()
	_ = c.ours.ReadCertificate()
}

func (c *comparison) requireOnceHeld(served chain) {
	once := slices.ContainsFunc(c.versions, func(version chain) bool { return sameChain(version, served) })
	require.True(c.t, once, "the files never held %s", describe(served))
}

func (c *comparison) requireNeverWorse(roots []*testcerts.Cert) {
	for _, root := range roots {
		client := &tls.Config{ServerName: "localhost", RootCAs: testcerts.Pool(root)}
		if testtls.Handshake(c.t, &tls.Config{GetCertificate: c.theirs.GetCertificate}, client).Err() != nil {
			continue
		}
		result := testtls.Handshake(c.t, &tls.Config{GetCertificate: c.ours.GetCertificate}, client)
		require.NoError(c.t, result.Err(), "a client of %s accepts upstream's %s, and not our %s",
			root.X509.Subject, describe(c.served(c.theirs)), describe(c.served(c.ours)))
		c.requireOnceHeld(result.Client.PeerCertificates)
	}
}

func (c *comparison) startBoth() {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	// Upstream's Start may fail when it finds the files half replaced.
	running.Go(func() { _ = c.theirs.Start(ctx) })
	running.Go(func() { assert.NoError(c.t, c.ours.Start(ctx)) })
	c.t.Cleanup(func() {
		stop()
		running.Wait()
	})
}

// TestNeverWorseThanUpstream writes random chains in every style of replacement.
// In most runs both watchers read at random points of each write, so that a seed
// repeats exactly. In the others they run, and ours must notice each change itself.
func TestNeverWorseThanUpstream(t *testing.T) {
	const renewals = 8
	h, styles := newHierarchy(), testfs.Styles()
	for seed := range 2 * len(styles) {
		style, running := styles[seed%len(styles)], seed%7 == 0
		t.Run(fmt.Sprint(seed, " ", style.Name), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			site, err := style.Create(t.TempDir(), h.draw(t, random))
			require.NoError(t, err)
			theirs, err := upstream.New(site.Cert, site.Key)
			require.NoError(t, err)
			ours, err := certwatcher.New(site.Cert, site.Key)
			require.NoError(t, err)
			c := &comparison{t: t, site: site, ours: ours.WithWatchInterval(pollOff), theirs: theirs}
			c.noteVersion()
			if running {
				c.startBoth()
			} else {
				defer c.startBoth() // That releases their watches.
			}

			for range renewals {
				before := c.served(ours)
				c.loadable = c.loadable[len(c.loadable)-1:]
				require.NoError(t, site.Replace(h.draw(t, random), func() {
					c.noteVersion()
					if !running && random.IntN(2) == 0 {
						c.readBoth()
					}
				}))
				c.noteVersion()
				previous, newest := c.loadable[0], c.loadable[len(c.loadable)-1]
				servedOrHeldBack := func() bool {
					served := c.served(ours)
					return sameChain(served, newest) || tableHoldsBack(served, newest)
				}
				if running {
					require.Eventually(t, servedOrHeldBack, patience, tick, "%s is not served", describe(newest))
				}
				c.readBoth()

				served := c.served(ours)
				c.requireOnceHeld(served)
				c.requireNeverWorse(h.roots)
				require.True(t, servedOrHeldBack(), "%s is served in place of %s", describe(served), describe(newest))
				inOneStep := !slices.ContainsFunc(c.loadable, func(v chain) bool { return !sameChain(v, previous) && !sameChain(v, newest) })
				if inOneStep && tableHoldsBack(before, newest) {
					require.True(t, sameChain(before, served), "%s has replaced %s", describe(served), describe(before))
				}
			}
		})
	}
}
