// Package trust answers one question: would this client, usually the API
// server, accept this chain? Guard, the rotator and the command all ask it
// here, so they cannot disagree. The package also has what every reader of
// certificates needs: sets, fingerprints, and safe ways to name them in a message.
// It imports only the standard library.
package trust

import (
	"cmp"
	"crypto/x509"
	"net"
	"slices"
	"strings"
	"time"
)

// An Entry is what one client verifies a certificate with.
type Entry struct {
	// Host is the name that the API server dials. It is empty where the client
	// is unknown, as for a ConfigMap. Then neither name nor usage is checked,
	// and an empty Bundle trusts nobody instead of the system roots.
	Host   string
	Bundle Bundle
}

// Paths are the ways in which a chain was verified. Each runs from the leaf to
// a CA of the bundle.
type Paths [][]*x509.Certificate

// Verify returns the paths by which e accepts chain at the time now, or else a
// [*Refusal]. The chain must not be empty, and has its leaf first.
func Verify(chain []*x509.Certificate, e Entry, now time.Time) (Paths, error) {
	paths, err := e.verify(chain, now)
	if err != nil {
		return nil, explain(err, chain, e, now)
	}
	return paths, nil
}

func (e Entry) verify(chain []*x509.Certificate, now time.Time) (Paths, error) {
	opts := x509.VerifyOptions{DNSName: e.Host, Roots: e.Bundle.pool, Intermediates: NewPool(chain[1:]), CurrentTime: now}
	if e.Host == "" {
		opts.KeyUsages = []x509.ExtKeyUsage{x509.ExtKeyUsageAny}
	}
	// crypto/x509 takes nil for the system roots.
	if opts.Roots == nil && !e.usesSystemRoots() {
		opts.Roots = x509.NewCertPool()
	}
	return chain[0].Verify(opts)
}

// usesSystemRoots is true of an empty caBundle, which the API server reads that way.
func (e Entry) usesSystemRoots() bool {
	return e.Host != "" && len(e.Bundle.cas) == 0 && !e.Bundle.junk
}

// Covers says whether leaf is meant for host. Every leaf covers an empty host.
func Covers(leaf *x509.Certificate, host string) bool {
	return host == "" || leaf.VerifyHostname(host) == nil
}

// IsLoopback is true of a host that leads back to whichever machine dials it.
func IsLoopback(host string) bool {
	ip := net.ParseIP(host)
	return ip.IsLoopback() || ip.IsUnspecified() || strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}

// Anchors returns the last certificate of each path.
func (p Paths) Anchors() []*x509.Certificate {
	anchors := make([]*x509.Certificate, len(p))
	for i, path := range p {
		anchors[i] = path[len(path)-1]
	}
	return anchors
}

// FirstToExpire returns the certificate whose expiry ends the acceptance: the
// first to expire on the path that lasts longest. p must not be empty.
func (p Paths) FirstToExpire() *x509.Certificate {
	byExpiry := func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
	firsts := make([]*x509.Certificate, len(p))
	for i, path := range p {
		firsts[i] = slices.MinFunc(path, byExpiry)
	}
	return slices.MaxFunc(firsts, byExpiry)
}

// PathsAtAnyTime is [Verify] with dates left out, for a host and the CAs of its
// bundle. The result never changes, and may have an expired issuer in it.
//
// crypto/x509 has no option to ignore dates, so it is given copies that are valid now.
func PathsAtAnyTime(chain []*x509.Certificate, host string, cas []*x509.Certificate) Paths {
	now := time.Now()
	originals := map[*x509.Certificate]*x509.Certificate{}
	undated := func(certs []*x509.Certificate) []*x509.Certificate {
		copies := make([]*x509.Certificate, len(certs))
		for i, cert := range certs {
			clone := *cert
			clone.NotBefore = now
			clone.NotAfter = now
			copies[i] = &clone
			originals[&clone] = cert
		}
		return copies
	}
	client := Entry{Host: host, Bundle: NewBundle(undated(cas))}
	paths, _ := client.verify(undated(chain), now) // An error leaves no path.
	for _, path := range paths {
		for i, cert := range path {
			path[i] = cmp.Or(originals[cert], cert) // A system root was not copied.
		}
	}
	return paths
}
