package trust

import (
	"crypto/x509"
	"hash/maphash"
	"slices"
	"time"
)

var seed = maphash.MakeSeed()

// A Cache saves the work of [Verify] and [ParseBundle] for a caller that asks the
// same questions at every step. It keeps the answers that the last round used, and
// forgets the rest. Call Begin before anything else; the zero value is ready for that.
type Cache struct {
	answers generations[question, answer]
	bundles generations[string, Bundle]
	again   time.Time
}

// A question is the input of [Verify], but for the time.
type question struct {
	// chain is a digest, so that a chain which is parsed again is the same question.
	chain uint64
	host  string
	roots *x509.CertPool
	junk  bool
}

// An answer is the output of [Verify].
type answer struct {
	paths Paths
	err   error
	// It holds in the time from from to until. A zero until means for ever.
	from, until time.Time
}

func (a answer) holdsAt(now time.Time) bool {
	return !now.Before(a.from) && (a.until.IsZero() || now.Before(a.until))
}

// Begin starts a round.
func (c *Cache) Begin() {
	c.answers.begin()
	c.bundles.begin()
	c.again = time.Time{}
}

// Again returns when time alone could change an answer of this round, or zero.
func (c *Cache) Again() time.Time { return c.again }

// Bundle is [ParseBundle]. It returns the same value for the same data, which
// [Cache.Verify] relies on.
func (c *Cache) Bundle(data []byte) Bundle {
	if b, known := c.bundles.current[string(data)]; known {
		return b
	}
	b, known := c.bundles.previous[string(data)]
	if !known {
		b = ParseBundle(data)
	}
	c.bundles.current[string(data)] = b
	return b
}

// Verify is [Verify], done once for as long as the answer holds. The bundle of e
// should come from [Cache.Bundle], since bundles are told apart by identity.
func (c *Cache) Verify(chain []*x509.Certificate, e Entry, now time.Time) (Paths, error) {
	q := question{chain: digest(chain), host: e.Host, roots: e.Bundle.pool, junk: e.Bundle.junk}
	a, known := c.answers.current[q]
	if !known {
		a, known = c.answers.previous[q]
	}
	if !known || !a.holdsAt(now) {
		paths, err := Verify(chain, e, now)
		until := NextChange(slices.Concat(chain, e.Bundle.cas, paths.Anchors()), now)
		a = answer{paths: paths, err: err, from: now, until: until}
	}
	c.answers.current[q] = a
	c.again = Sooner(c.again, a.until)
	return a.paths, a.err
}

func digest(chain []*x509.Certificate) uint64 {
	var hash maphash.Hash
	hash.SetSeed(seed)
	for _, cert := range chain {
		_, _ = hash.Write(cert.Raw) // It never fails.
	}
	return hash.Sum64()
}

// generations holds what this round has used, and what the one before it did.
type generations[K comparable, V any] struct{ current, previous map[K]V }

func (g *generations[K, V]) begin() {
	g.previous = g.current
	g.current = make(map[K]V, len(g.previous))
}
