// Package conformance is the one test suite that every provider must pass.
//
// A provider's own tests describe its storage with a [Harness] and call [Run]:
//
//	conformance.Run(t, conformance.Harness{
//		NoWatch: "a poll has no watch to break",
//		New: func(t *testing.T, slots int) conformance.Subject {
//			files := newFiles(t, slots)
//			return conformance.Subject{Write: files.write, Delete: files.delete, Open: files.open}
//		},
//	})
//
// The storage is a fixed number of slots, each of which holds one pair: two
// files, say, or one Secret. Every case makes new storage, writes every slot,
// opens a provider on it and starts that. One case looks for leaked goroutines,
// so do not call Run from a parallel test.
package conformance

import (
	"testing"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"

	"github.com/livecert/livecert/provider"
)

// A Harness describes one kind of provider. The cases that do not apply to it
// are not run.
type Harness struct {
	// New returns empty storage with the given number of slots.
	New func(t *testing.T, slots int) Subject

	// OnePair says that the provider holds just one pair, so slots is always 1.
	OnePair bool
	// NoWatch says why the provider has no watch that a test could break. If it
	// is empty, Subject.Overflow and Subject.CloseWatch must be set.
	NoWatch string
	// NoHooks says that the provider takes neither a logger nor an error hook.
	NoHooks bool
	// Fixed says that the provider never looks at its storage again after Open.
	// It implies NoWatch and NoHooks, and Subject.Delete may be nil.
	Fixed bool
	// SelfRenewing says that the provider replaces a certificate that cannot work,
	// or does not suit it, with one of its own.
	SelfRenewing bool
	// IsStarting, if set, says that a provider which serves already is still
	// reading something else, and is not ready for that reason alone.
	IsStarting func(provider.CertificateProvider) bool
	// IgnoreGoroutines excuses goroutines that outlast a provider without being
	// its own, such as those of pooled HTTP connections.
	IgnoreGoroutines []goleak.Option
}

// A Subject is the storage for one case, and the way to a provider on it.
type Subject struct {
	// Write creates or replaces a slot's pair, which may be garbage. It need not
	// be atomic. It is also called from Hooks.AfterRead, on that goroutine.
	Write func(slot int, pair Pair) error
	// Delete removes a slot's pair.
	Delete func(slot int) error
	// Open returns a provider of all the slots, in order, that has not been
	// started. It is called once, when every slot has been written. Switch off
	// any poll behind a watch, or it will hide the watch's faults.
	Open func(Hooks) (provider.CertificateProvider, error)

	// Overflow stops the watch's events, calls unseen, which changes slot 0,
	// and then has the watch say that it lost events. If events cannot be held
	// back, it just calls unseen first.
	Overflow func(unseen func())
	// CloseWatch is like Overflow, but ends the watch abnormally instead. The
	// provider must be able to watch again afterwards.
	CloseWatch func(unseen func())
}

// A Pair is the content of one slot.
type Pair struct{ Cert, Key []byte }

// Hooks are what Subject.Open must wire into the provider.
type Hooks struct {
	// Logger and OnError are for the options of the same names.
	Logger  logr.Logger
	OnError func(error)
	// AfterRead must be called as soon as possible after the first read of slot
	// 0 has taken its content, and may be called after later reads too. It makes
	// the change that a watch started after the read would miss. Call it from
	// OnRead, from a fetch function or from a transport; failing those, call it
	// at the end of Open.
	AfterRead func()
}

// Run runs every case that applies to h, each as a subtest.
func Run(t *testing.T, h Harness) {
	t.Helper()
	changes := !h.Fixed
	several := !h.OnePair
	// given is set if the provider serves whatever the test has written.
	given := !h.SelfRenewing
	for _, c := range []struct {
		name    string
		applies bool
		run     func(*testing.T, Harness)
	}{
		{"serves and is ready", true, serves},
		{"refuses a second start", true, refusesSecondStart},
		{"stops cleanly and serves on", true, stopsCleanly},
		{"stops at once if already cancelled", true, stopsIfAlreadyCancelled},
		{"serves an expired certificate but is not ready", given, servesExpired},
		{"serves what cannot handshake but is not ready", given, servesUnusable},
		{"warns when time runs out", given, warnsByTime},

		{"serves each renewal", changes, servesRenewals},
		{"watches before the first read", changes, watchesBeforeReading},
		{"ends on the last of a burst", changes, endsOnLastOfBurst},
		{"keeps the last good certificate", changes, keepsLastGood},
		{"takes the same content for no change", changes, ignoresSameContent},
		{"keeps other pairs current while one is broken", changes && several, isolatesBrokenPair},

		{"holds back what cannot work", changes && given, holdsBack},
		{"lets a renewal in when it becomes valid", changes && given, admitsWhenValid},
		{"lets a renewal in when its predecessor expires", changes && given, admitsAtExpiry},
		{"serves a narrower renewal with a warning", changes && given, warnsOfNarrowerRenewal},

		{"surfaces an overflow", changes && h.NoWatch == "", surfacesOverflow},
		{"surfaces a closed watch", changes && h.NoWatch == "", surfacesClosedWatch},

		{"chooses by name", several, choosesByName},
		{"passes over an expired intermediate", several, passesOverExpiredIntermediate},
		{"chooses by preferred issuer", several, choosesByPreferredIssuer},
		{"chooses a client certificate by acceptable CAs", several, choosesByAcceptableCAs},
	} {
		if c.applies {
			t.Run(c.name, func(t *testing.T) { c.run(t, h) })
		}
	}
}
