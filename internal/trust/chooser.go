package trust

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"
)

// A Chooser decides which of a certificate's versions to serve. Each round
// begins with Observe. The zero value has no settling time.
type Chooser struct {
	// Settle is how long an entry must hold a CA for every client to know of it.
	Settle time.Duration

	targets []Target
	now     time.Time
	again   time.Time
	history map[entryID]history
	// answers are those of this round. The rest are dropped after the next.
	answers, lastAnswers map[question]answer
}

type entryID struct{ target, entry string }

type history struct {
	bundle Bundle
	// settlesAt is keyed by the DER of each CA that was seen to arrive.
	settlesAt map[string]time.Time
}

type question struct {
	chain **x509.Certificate
	host  string
	roots *x509.CertPool
	junk  bool
}

type answer struct {
	paths Paths
	err   error
	until time.Time
}

// Observe begins a round. An entry's bundle must be the same value for as long
// as its content is, or its chains are verified again.
func (c *Chooser) Observe(targets []Target, now time.Time) {
	past := c.history
	c.targets, c.now, c.again = targets, now, time.Time{}
	c.history = make(map[entryID]history, len(past))
	c.answers, c.lastAnswers = make(map[question]answer, len(c.answers)), c.answers
	for _, t := range targets {
		for _, e := range t.Entries {
			id := entryID{t.Name, e.Name}
			c.history[id] = past[id].then(e.Bundle, now.Add(c.Settle))
		}
	}
}

// then takes an entry's first CAs as settled. Either they were there before we
// looked, or the entry trusted nothing that could be served meanwhile.
func (h history) then(bundle Bundle, settlesAt time.Time) history {
	if bundle.pool == h.bundle.pool {
		return h
	}
	next := history{bundle, map[string]time.Time{}}
	for _, ca := range bundle.cas {
		if slices.ContainsFunc(h.bundle.cas, ca.Equal) {
			next.settlesAt[string(ca.Raw)] = h.settlesAt[string(ca.Raw)]
		} else if len(h.bundle.cas) > 0 {
			next.settlesAt[string(ca.Raw)] = settlesAt
		}
	}
	return next
}

// Again returns when time alone could change an answer of this round, or zero.
func (c *Chooser) Again() time.Time { return c.again }

// The ranks of a chain. Lower is better, and each target that refuses adds one to refused.
const (
	settled = iota
	accepted
	refused
)

// A Choice is the version to serve.
type Choice struct {
	Index int
	// Rank compares it with the choices for other certificates. Lower is better.
	Rank int
	// Anchors are the CAs by which it is accepted.
	Anchors []*x509.Certificate
	// HeldBack says why Index is not zero.
	HeldBack error
}

// Accepted says whether every required target accepts the choice.
func (c Choice) Accepted() bool { return c.Rank < refused }

// Choose takes the versions of one certificate, newest first, and returns the
// first of these that exists:
//
//  1. the newest that every required target accepts by a settled CA;
//  2. the newest that every required target accepts;
//  3. the newest of those that the most targets accept.
//
// Entries whose host no version covers are left to other certificates.
func (c *Chooser) Choose(chains [][]*x509.Certificate) Choice {
	concerns := func(e Entry) bool {
		return slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool { return Covers(chain[0], e.Host) })
	}
	best := c.judge(chains[0], concerns)
	for i := 1; i < len(chains) && best.Rank != settled; i++ {
		if older := c.judge(chains[i], concerns); older.Rank < best.Rank {
			best.Index, best.Rank, best.Anchors = i, older.Rank, older.Anchors
		}
	}
	return best
}

// Covers says whether leaf is meant for host. Every leaf is for an empty one.
func Covers(leaf *x509.Certificate, host string) bool {
	return host == "" || leaf.VerifyHostname(host) == nil
}

func (c *Chooser) judge(chain []*x509.Certificate, concerns func(Entry) bool) Choice {
	var choice Choice
	refusing, concerned := 0, false
	for _, t := range c.targets {
		refuses := false
		for _, e := range t.Entries {
			if !concerns(e.Entry) {
				continue
			}
			paths, err := c.verify(chain, e.Entry)
			concerned, refuses = true, refuses || err != nil
			choice.Anchors = paths.appendAnchors(choice.Anchors)
			switch {
			case t.Optional, choice.Rank == refused:
			case err != nil:
				choice.Rank, choice.HeldBack = refused, fmt.Errorf("%s would refuse it: %w", describe(t, e.Name), err)
			case !c.isSettled(entryID{t.Name, e.Name}, paths):
				choice.Rank, choice.HeldBack = accepted, fmt.Errorf("its CA has not been in every target for %s yet", c.Settle)
			}
		}
		if refuses {
			refusing++
		}
	}
	if !concerned {
		choice.Rank = refused + len(c.targets)
	} else if choice.Rank == refused {
		choice.Rank += refusing
	}
	return choice
}

func (c *Chooser) isSettled(id entryID, paths Paths) bool {
	return slices.ContainsFunc(paths.appendAnchors(nil), func(ca *x509.Certificate) bool {
		at := c.history[id].settlesAt[string(ca.Raw)]
		if at.After(c.now) {
			c.again = Sooner(c.again, at)
		}
		return !at.After(c.now)
	})
}

// TakeAsSettled is for the CAs that a new replica starts out with. Its next
// certificate then waits like any other, however soon it comes.
func (c *Chooser) TakeAsSettled(cas []*x509.Certificate) {
	for _, h := range c.history {
		for _, ca := range cas {
			delete(h.settlesAt, string(ca.Raw))
		}
	}
}

// Refusals says which entries of t would refuse the chain that is served for
// their host, and why. Entries with the same reason share a line.
func (c *Chooser) Refusals(t Target, served func(host string) []*x509.Certificate) []string {
	var reasons []string
	entries := map[string][]string{}
	for _, e := range t.Entries {
		if _, err := c.verify(served(e.Host), e.Entry); err != nil {
			if entries[err.Error()] == nil {
				reasons = append(reasons, err.Error())
			}
			entries[err.Error()] = append(entries[err.Error()], e.Name)
		}
	}
	for i, reason := range reasons {
		reasons[i] = describe(t, entries[reason]...) + " would refuse what is being served: " + reason
	}
	return reasons
}

func describe(t Target, entries ...string) string {
	switch {
	case entries[0] == "":
		return t.Name
	case len(entries) == 1:
		return fmt.Sprintf("%s (entry %s)", t.Name, Quote(entries[0]))
	default:
		return fmt.Sprintf("%s (entries %s)", t.Name, List(entries, Quote))
	}
}

// verify is [Verify], done once for as long as the answer holds.
func (c *Chooser) verify(chain []*x509.Certificate, e Entry) (Paths, error) {
	q := question{&chain[0], e.Host, e.Bundle.pool, e.Bundle.junk}
	a, known := c.answers[q]
	if !known {
		if a, known = c.lastAnswers[q]; !known || !a.until.IsZero() && !c.now.Before(a.until) {
			a.paths, a.err = Verify(chain, e, c.now)
			a.until = NextChange(slices.Concat(chain, e.Bundle.cas, a.paths.appendAnchors(nil)), c.now)
		}
		c.answers[q], c.again = a, Sooner(c.again, a.until)
	}
	return a.paths, a.err
}

// appendAnchors adds the last certificate of each path, unless it is there.
func (p Paths) appendAnchors(anchors []*x509.Certificate) []*x509.Certificate {
	for _, path := range p {
		if anchor := path[len(path)-1]; !slices.ContainsFunc(anchors, anchor.Equal) {
			anchors = append(anchors, anchor)
		}
	}
	return anchors
}
