package provider

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/trust"
)

const (
	// startLimit is how long a program gets to finish starting. A manager serves
	// webhooks while its caches sync, and only then starts plain runnables. Its
	// controllers give up on a cache after this long.
	startLimit = 2 * time.Minute
	// uncoveredNotice is how long a warning outlasts the last uncovered name.
	uncoveredNotice = time.Hour
)

var (
	errNeverStarted = serving.Because(ReasonNeverStarted, errors.New(
		"the provider serves handshakes but has not been started, so it will miss every renewal: "+
			"give it to livecert.AddToManager or mgr.Add, or run its Start method"))
	errParentNeverStarted = serving.Because(ReasonNeverStarted, errors.New(
		"a Chain, Select or Guard serves handshakes but has not been started, so it will miss every renewal: "+
			"start it, and not the provider inside it"))
)

// A handshakeRecord is what handshakes have shown about the program around a
// provider. They write to it without a lock, and the engine turns it into conditions.
type handshakeRecord struct {
	// firstAsServer and firstAsClient are nil until there has been such a handshake.
	firstAsServer atomic.Pointer[time.Time]
	firstAsClient atomic.Pointer[time.Time]
	uncovered     uncoveredNames
}

// uncoveredNames follows the clients that ask for a name which no certificate covers.
type uncoveredNames struct {
	count atomic.Uint64
	// pending is a name that the engine has not seen yet.
	pending atomic.Pointer[string]

	// The engine's lock guards the rest. reported is the count at reportedAt.
	reported   uint64
	reportedAt time.Time
	// example is the first such name. Anyone can send one, so it is the only one kept.
	example string
}

// noteHandshake sets first, unless an earlier handshake has.
func (e *engine) noteHandshake(first *atomic.Pointer[time.Time]) {
	if first.Load() != nil {
		return
	}
	now := e.current.Load().clock.Now()
	if first.CompareAndSwap(nil, &now) {
		go e.refresh()
	}
}

func (e *engine) noteUncoveredName(name string) {
	u := &e.handshakes.uncovered
	u.count.Add(1)
	if u.pending.Load() != nil {
		return
	}
	// Taking the address of name itself would allocate in every call.
	pending := name
	if u.pending.CompareAndSwap(nil, &pending) {
		go e.refresh()
	}
}

// addCommonConditions adds to r the conditions that any provider can have: those
// that its handshakes have shown, and its watch error. For a provider with
// children it also adds the dates that they do not report.
func (e *engine) addCommonConditions(next *state, r *report) {
	if len(e.children) > 0 {
		r.addDates(next.Certs, e.children)
	}
	var firstHandshake time.Time
	if at := e.handshakes.firstAsServer.Load(); at != nil {
		next.usedAsServer = true
		firstHandshake = *at
		r.addUsage(next.Certs, selector.ServerAuth)
	}
	if at := e.handshakes.firstAsClient.Load(); at != nil {
		firstHandshake = trust.Sooner(firstHandshake, *at)
		r.addUsage(next.Certs, selector.ClientAuth)
	}
	e.handshakes.uncovered.update(next.Certs, r)
	next.snapshot.Counts.UncoveredNames += e.handshakes.uncovered.reported

	e.updateNeverStarted(next.needsStart, firstHandshake, r)
	if e.watchErr != nil {
		r.add(watchError(e.watchErr))
	}
}

// addUsage reports if handshakes that need usage get a certificate that lacks it,
// or one that its source has replaced.
func (r *report) addUsage(certs []serving.Cert, usage selector.Usage) {
	noneHasIt := !slices.ContainsFunc(certs, func(cert serving.Cert) bool { return cert.Usages().Has(usage) })
	for i := range certs {
		cert := &certs[i]
		switch {
		case cert.KeptFor.Has(usage):
			err := fmt.Errorf("%s; its renewal is held back, because it lacks the usage %s", cert.About("stays in service until it expires"), usage)
			r.add(loadError(ReasonRenewalHeldBack, cert.Source, err))
		case noneHasIt && !cert.Replaced():
			r.warn(ReasonCertificateUnusable, cert.Source, cert.About("is sent in handshakes that need the usage "+usage.String()+", which it lacks"))
		}
	}
}

// updateNeverStarted sets a watch error while a provider serves and nothing keeps
// it current, and clears that error once something does.
func (e *engine) updateNeverStarted(needsStart bool, firstHandshake time.Time, r *report) {
	err := errNeverStarted
	if len(e.children) > 0 {
		err = errParentNeverStarted
	}
	if e.started || e.reloadedByHand || !needsStart {
		if errors.Is(e.watchErr, err) {
			e.watchErr = nil
		}
		return
	}
	if firstHandshake.IsZero() || e.watchErr != nil {
		return
	}
	deadline := firstHandshake.Add(startLimit)
	r.recheckAt(deadline)
	if !r.now.Before(deadline) {
		e.setWatchErr(err)
	}
}

// update takes in the pending name, at most once a second however many clients
// there are. It warns until that name is covered or the clients have stopped.
func (u *uncoveredNames) update(certs []serving.Cert, r *report) {
	if u.pending.Load() != nil {
		due := u.reportedAt.Add(time.Second)
		r.recheckAt(due)
		if !r.now.Before(due) {
			u.takePending(r.now)
		}
	}
	if u.example == "" {
		return
	}
	coversExample := func(cert serving.Cert) bool {
		return cert.KeptFor != selector.ClientAuth && cert.Chain[0].VerifyHostname(u.example) == nil
	}
	noticeEnds := u.reportedAt.Add(uncoveredNotice)
	if !r.now.Before(noticeEnds) || slices.ContainsFunc(certs, coversExample) {
		u.example = ""
		return
	}
	r.recheckAt(noticeEnds)
	r.warn(ReasonNameNotCovered, serving.WholeSource,
		"a client asked for "+trust.Quote(u.example)+", which no certificate covers: add that name to a certificate, or correct the client")
}

func (u *uncoveredNames) takePending(now time.Time) {
	name := *u.pending.Swap(nil)
	if u.example == "" {
		u.example = name
	}
	u.reported = u.count.Load()
	u.reportedAt = now
}
