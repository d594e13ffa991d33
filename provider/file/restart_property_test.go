package file_test

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// One provider reads a random sequence of bundles and CRLs, good and damaged. After
// each step another is started on the same files, and every client tries both.
func TestARestartChangesNobodysAccess(t *testing.T) {
	pki := newClientPKI()
	steps, compared := 0, 0
	for seed := range sizeFromEnv(t, "LIVECERT_PROPERTY_SEEDS", 9) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &trustWorld{clientPKI: pki, t: t, random: rand.New(rand.NewPCG(uint64(seed), 2)), dir: t.TempDir(), layout: trustLayout(seed % 3)}
			ran := w.open()
			for range 15 {
				w.change()
				_ = ran.Reload(t.Context()) // The conditions say what it made of that.
				steps++
				if w.check(ran, w.restart()) {
					compared++
				}
			}
		})
	}
	assert.Greater(t, compared, steps/4, "most steps were excused by a condition")
}

// An authority is a CA with two clients. Only the first is ever revoked.
type authority struct {
	*testcerts.Cert
	parent  *authority
	clients [2]*testcerts.Cert
}

func (a *authority) String() string { return a.X509.Subject.CommonName }

// path returns a and the CA above it.
func (a *authority) path() []*authority {
	if a.parent == nil {
		return []*authority{a}
	}
	return []*authority{a, a.parent}
}

type clientPKI struct {
	server      tls.Certificate
	authorities []*authority
}

func newClientPKI() clientPKI {
	a, b := &authority{Cert: testcerts.NewCA("a")}, &authority{Cert: testcerts.NewCA("b")}
	mid := &authority{Cert: a.Intermediate("mid"), parent: a}
	pki := clientPKI{server: newLeaf().TLS(), authorities: []*authority{a, b, mid}}
	for _, ca := range pki.authorities {
		ca.clients = [2]*testcerts.Cert{ca.Leaf("sometimes revoked"), ca.Leaf("never revoked")}
	}
	return pki
}

// A writtenCRL is a CRL as it is in the files, with what the test knows of it.
type writtenCRL struct {
	kind string
	ca   *authority
	text []byte
	// revokes is what it lists. It is empty if the CRL is damaged.
	revokes []*testcerts.Cert
	// anonymous is set if the damage hides the name of ca.
	damaged, anonymous bool
}

type trustLayout int

const (
	inOneFile trustLayout = iota
	besideTheBundle
	inADirectory
)

// A trustWorld is the files of one sequence, and a model of what they hold.
type trustWorld struct {
	clientPKI
	t      *testing.T
	random *rand.Rand
	dir    string
	layout trustLayout

	cas  []*authority
	crls []writtenCRL
	// earlier are the CRLs that were written before, for rollbacks.
	earlier []writtenCRL
	// bundleDamage and crlDamage say what is wrong with a whole file, if anything.
	bundleDamage, crlDamage string
	history                 []string
}

func (w *trustWorld) caPath() string {
	if w.layout == inADirectory {
		return w.dir
	}
	return filepath.Join(w.dir, "ca.crt")
}

func (w *trustWorld) open() *file.Provider {
	p, err := file.New(file.Options{CA: w.caPath(), AllowMissing: true, Logger: silent()})
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = p.Close() })
	return p
}

// restart has the default options. A program that cannot start admits nobody, so
// New may fail only if there is nobody to admit. Such a provider is then returned.
func (w *trustWorld) restart() *file.Provider {
	p, err := file.New(file.Options{CA: w.caPath(), Logger: silent()})
	if err != nil {
		p = w.open()
		require.Empty(w.t, p.Snapshot().CAs, "New fails although a CA is trusted, after\n%s\nwith %v", strings.Join(w.history, "\n"), err)
		return p
	}
	w.t.Cleanup(func() { _ = p.Close() })
	return p
}

func (w *trustWorld) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// change alters some of the content, and leaves the rest, so that damage can last.
func (w *trustWorld) change() {
	if len(w.cas) == 0 || w.oneIn(3) {
		w.cas = nil
		for len(w.cas) == 0 {
			w.cas = slices.DeleteFunc(slices.Clone(w.authorities), func(*authority) bool { return w.oneIn(3) })
		}
	}
	w.crls = slices.DeleteFunc(w.crls, func(writtenCRL) bool { return w.oneIn(2) })
	for range w.random.IntN(3) {
		w.crls = append(w.crls, w.newCRL())
	}
	w.random.Shuffle(len(w.crls), func(i, j int) { w.crls[i], w.crls[j] = w.crls[j], w.crls[i] })
	w.bundleDamage, w.crlDamage = w.fileDamage(), ""
	if w.layout != inOneFile {
		w.crlDamage = w.fileDamage()
	}
	w.write()

	entry := fmt.Sprintf("CAs %v %s, CRLs %s", w.cas, w.bundleDamage, w.crlDamage)
	for _, crl := range w.crls {
		entry += fmt.Sprintf(" (%s of %s, revoking %d)", crl.kind, crl.ca, len(crl.revokes))
	}
	w.history = append(w.history, entry)
}

func (w *trustWorld) fileDamage() string {
	if w.oneIn(7) {
		return []string{"empty", "cut", "cut"}[w.random.IntN(3)]
	}
	return ""
}

func (w *trustWorld) newCRL() writtenCRL {
	ca := w.authorities[w.random.IntN(len(w.authorities))]
	crl := writtenCRL{ca: ca}
	if !w.oneIn(3) {
		crl.revokes = []*testcerts.Cert{ca.clients[0]}
	}
	if mid := w.authorities[2]; mid.parent == ca && w.oneIn(4) {
		crl.revokes = append(crl.revokes, mid.Cert)
	}
	switch w.random.IntN(13) {
	case 0:
		crl = writtenCRL{kind: "forged", ca: ca, text: ca.Revoke().Tampered().PEM(), damaged: true}
	case 1:
		crl = writtenCRL{kind: "garbled", ca: ca, text: garbled(ca.Revoke()), damaged: true}
	case 2:
		crl = writtenCRL{kind: "nameless", ca: ca, text: nameless(ca.Revoke()), damaged: true, anonymous: true}
	case 3, 4:
		crl.kind, crl.text = "version 1", ca.RevokeInVersion1(crl.revokes...).PEM()
	case 5, 6:
		crl.kind, crl.text = "delta", ca.RevokeInDelta(crl.revokes...).PEM()
	case 7, 8:
		if len(w.earlier) > 0 {
			return w.earlier[w.random.IntN(len(w.earlier))]
		}
		fallthrough
	default:
		crl.kind, crl.text = "complete", ca.Revoke(crl.revokes...).PEM()
	}
	w.earlier = append(w.earlier, crl)
	return crl
}

func (w *trustWorld) write() {
	var cas, crls []byte
	for _, ca := range w.cas {
		cas = append(cas, ca.CertPEM()...)
	}
	for _, crl := range w.crls {
		crls = append(crls, crl.text...)
	}
	if w.layout == inOneFile {
		w.writeFile("ca.crt", slices.Concat(cas, crls), w.bundleDamage)
		return
	}
	w.writeFile("ca.crt", cas, w.bundleDamage)
	w.writeFile("ca.crl", crls, w.crlDamage)
}

func (w *trustWorld) writeFile(name string, data []byte, damage string) {
	path := filepath.Join(w.dir, name)
	switch {
	case damage == "empty":
		write(w.t, path, nil)
	case damage == "cut":
		write(w.t, path, append(data, "-----BEGIN X509 CRL-----\nMIIB"...))
	case len(data) == 0:
		require.NoError(w.t, os.RemoveAll(path))
	default:
		write(w.t, path, data)
	}
}

// presentCRLs returns those that have reached the files.
func (w *trustWorld) presentCRLs() []writtenCRL {
	if w.crlDamage == "empty" || (w.layout == inOneFile && w.bundleDamage == "empty") {
		return nil
	}
	return w.crls
}

// isRevoked reports whether a CRL in the files revokes client, or its intermediate.
// An intermediate that is trusted without its root is not that root's to revoke,
// so a provider that may still have such a bundle is not asked about it.
func (w *trustWorld) isRevoked(p provider.CertificateProvider, ca *authority, client *testcerts.Cert) bool {
	trustsParent := ca.parent != nil && slices.ContainsFunc(p.Snapshot().CAs, ca.parent.X509.Equal)
	return slices.ContainsFunc(w.presentCRLs(), func(crl writtenCRL) bool {
		return slices.Contains(crl.revokes, client) || (trustsParent && slices.Contains(crl.revokes, ca.Cert))
	})
}

// mustBeAdmitted reports whether the files trust ca, and no damage concerns it.
func (w *trustWorld) mustBeAdmitted(ca *authority) bool {
	listed := func(ca *authority) bool { return slices.Contains(w.cas, ca) }
	concernsCA := func(crl writtenCRL) bool {
		return crl.damaged && (crl.anonymous || !listed(crl.ca) || slices.Contains(ca.path(), crl.ca))
	}
	return w.bundleDamage == "" && w.crlDamage == "" && slices.ContainsFunc(ca.path(), listed) && !slices.ContainsFunc(w.crls, concernsCA)
}

// mustBeWithheld reports whether a provider with no memory has to distrust ca.
func (w *trustWorld) mustBeWithheld(ca *authority) bool {
	return w.crlDamage != "" || slices.ContainsFunc(w.crls, func(crl writtenCRL) bool {
		return crl.anonymous || (crl.damaged && crl.ca == ca)
	})
}

func (w *trustWorld) admits(p provider.CertificateProvider, client *testcerts.Cert) bool {
	server, pair := &tls.Config{Certificates: []tls.Certificate{w.server}, SessionTicketsDisabled: true}, client.TLS()
	provider.WithClientCAs(p)(server)
	return testtls.Handshake(w.t, server, &tls.Config{
		InsecureSkipVerify:   true,
		CurvePreferences:     []tls.CurveID{tls.CurveP256}, // It is the quickest under the race detector.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
	}).ServerErr == nil
}

// check tries every client, and reports whether both providers had to agree.
func (w *trustWorld) check(ran, restarted provider.CertificateProvider) (compared bool) {
	keepsLastGood := hasReason(ran, provider.ReasonDroppedCRLKept) || w.bundleDamage != ""
	story := fmt.Sprintf("after\n%s\nwith the errors\n%v\nand after a restart\n%v", strings.Join(w.history, "\n"), ran.Snapshot().LoadErr, restarted.Snapshot().LoadErr)
	if w.bundleDamage != "" || w.crlDamage != "" {
		require.Error(w.t, ran.Snapshot().LoadErr, "damage is not reported %s", story)
		require.Error(w.t, restarted.Snapshot().LoadErr, "a restart hides damage %s", story)
	}
	for _, ca := range w.authorities {
		for _, client := range ca.clients {
			who := fmt.Sprintf("the client %q of %s", client.X509.Subject.CommonName, ca)
			byRan, byRestarted := w.admits(ran, client), w.admits(restarted, client)
			if !keepsLastGood {
				require.Equal(w.t, byRan, byRestarted, "a restart changes the access of %s %s", who, story)
			}
			if w.isRevoked(ran, ca, client) {
				require.False(w.t, byRan, "%s is revoked, but admitted %s", who, story)
			}
			switch {
			case w.isRevoked(restarted, ca, client), w.mustBeWithheld(ca):
				require.False(w.t, byRestarted, "a restart admits %s %s", who, story)
			case w.mustBeAdmitted(ca):
				require.True(w.t, byRestarted, "a restart shuts out %s %s", who, story)
			}
		}
	}
	return !keepsLastGood
}
