package trust

import (
	"crypto/x509"
	"hash/maphash"
	"slices"
	"time"
)

var seed = maphash.MakeSeed()

// A Cache is [Verify] and [ParseBundle] for those who ask the same again and
// again. It works in rounds, and keeps what the last one needed. The zero value
// is ready for Begin.
type Cache struct {
	answers rounds[question, answer]
	bundles rounds[string, Bundle]
	again   time.Time
}

type question struct {
	// chain is a digest, so that a chain which is parsed again is the same question.
	chain uint64
	host  string
	roots *x509.CertPool
	junk  bool
}

// An answer holds from one time until another, which is zero for ever.
type answer struct {
	paths       Paths
	err         error
	from, until time.Time
}

// Begin starts a round.
func (c *Cache) Begin() {
	c.answers.begin()
	c.bundles.begin()
	c.again = time.Time{}
}

// Again returns when time alone could change an answer of this round, or zero.
func (c *Cache) Again() time.Time { return c.again }

// Bundle returns the same value for the same data, as [Cache.Verify] needs.
func (c *Cache) Bundle(data []byte) Bundle {
	if b, known := c.bundles.now[string(data)]; known {
		return b
	}
	b, known := c.bundles.last[string(data)]
	if !known {
		b = ParseBundle(data)
	}
	c.bundles.now[string(data)] = b
	return b
}

// Verify is [Verify], done once for as long as the answer holds. The bundle must
// be the same value for as long as its content is.
func (c *Cache) Verify(chain []*x509.Certificate, e Entry, now time.Time) (Paths, error) {
	var digest maphash.Hash
	digest.SetSeed(seed)
	for _, cert := range chain {
		_, _ = digest.Write(cert.Raw) // It never fails.
	}
	q := question{digest.Sum64(), e.Host, e.Bundle.pool, e.Bundle.junk}
	a, known := c.answers.now[q]
	if !known {
		a, known = c.answers.last[q]
	}
	if !known || now.Before(a.from) || !a.until.IsZero() && !now.Before(a.until) {
		a.paths, a.err = Verify(chain, e, now)
		a.from, a.until = now, NextChange(slices.Concat(chain, e.Bundle.cas, a.paths.Anchors()), now)
	}
	c.answers.now[q], c.again = a, Sooner(c.again, a.until)
	return a.paths, a.err
}

type rounds[K comparable, V any] struct{ now, last map[K]V }

func (r *rounds[K, V]) begin() { r.now, r.last = make(map[K]V, len(r.now)), r.now }
