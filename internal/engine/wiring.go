package engine

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
)

// This file has what handshakes show about the program around a provider.

const (
	// startLimit is how long a program gets to finish starting. A manager serves
	// webhooks while its caches sync, and only then starts plain runnables. Its
	// controllers give up on a cache after this long.
	startLimit = 2 * time.Minute
	// uncoveredNotice is how long a warning outlasts the last uncovered name.
	uncoveredNotice = time.Hour
)

var (
	errNeverStarted = Because(NeverStarted, errors.New("the provider serves handshakes but has not been started, so it will miss every renewal: "+
		"give it to livecert.AddToManager or mgr.Add, or run its Start method"))
	errParentNeverStarted = Because(NeverStarted, errors.New("a Chain, Select or Guard serves handshakes but has not been started, so it will miss every renewal: "+
		"start it, and not the provider inside it"))
)

// reviewStart sets a watch error while a provider serves, and nothing keeps it current.
func (e *Engine) reviewStart(next *state, r *Review) {
	err := errNeverStarted
	if len(e.children) > 0 {
		err = errParentNeverStarted
	}
	if e.started || e.byHand || !next.needsStart {
		if errors.Is(e.watchErr, err) {
			e.watchErr = nil
		}
		return
	}
	for role := range Roles {
		if at := e.firstAsked[role].Load(); at != nil && e.watchErr == nil && r.Passed(at.Add(startLimit)) {
			e.setWatchErr(err)
		}
	}
}

// uncoveredNames follows the clients that ask for a name no certificate covers.
type uncoveredNames struct {
	count atomic.Uint64
	// pending is a name that has not been reviewed yet.
	pending atomic.Pointer[string]

	// The rest is guarded by the engine's lock.
	published uint64
	// example is the first such name. Anyone can send one, so it is the only one kept.
	example string
	seenAt  time.Time
}

// note says whether a review is needed.
func (u *uncoveredNames) note(name string) bool {
	u.count.Add(1)
	if u.pending.Load() != nil {
		return false
	}
	kept := name // Only this copy is allocated.
	return u.pending.CompareAndSwap(nil, &kept)
}

// review returns the count, which moves at most once a second however many
// clients there are. It warns until the name is covered or the clients have stopped.
func (u *uncoveredNames) review(certs []Cert, r *Review) uint64 {
	if u.pending.Load() != nil && r.Passed(u.seenAt.Add(time.Second)) {
		if name := *u.pending.Swap(nil); u.example == "" {
			u.example = name
		}
		u.published, u.seenAt = u.count.Load(), r.Now
	}
	covers := func(c Cert) bool { return c.KeptFor != Roles[client] && c.Chain[0].VerifyHostname(u.example) == nil }
	if u.example == "" || r.Passed(u.seenAt.Add(uncoveredNotice)) || slices.ContainsFunc(certs, covers) {
		u.example = ""
	} else {
		r.Warn(NameNotCovered, WholeSource, "a client asked for "+trust.Quote(u.example)+", which no certificate covers: add that name to a certificate, or correct the client")
	}
	return u.published
}
