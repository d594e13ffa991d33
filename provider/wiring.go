package provider

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/internal/managed"
	"github.com/livecert/livecert/internal/trust"
)

const (
	// wiringLimit is how long a program gets to finish starting. A manager
	// serves webhooks while its caches sync, and only then starts plain runnables.
	// Its controllers give up on a cache after this long.
	wiringLimit = 2 * time.Minute
	// uncoveredNotice is how long a warning outlasts the last uncovered name.
	uncoveredNotice = time.Hour
)

var (
	errNeverStarted = errors.New("the provider serves handshakes but has not been started, so it will miss every renewal: " +
		"give it to livecert.AddToManager or mgr.Add, or run its Start method")
	errOnlyChildStarted = errors.New("a Chain, Select or Guard serves handshakes but has not been started, so it will miss every renewal: " +
		"start it, and not the provider inside it")
)

// wiring is what a provider has learnt about the program around it, so that it
// can say when that is put together wrongly.
type wiring struct {
	handshaken atomic.Bool
	// used is set once something may serve or dial with it.
	used atomic.Bool
	// nested is set if another provider decides what of this one is served.
	nested    atomic.Bool
	uncovered uncoveredNames
}

// markUsed notes that providers have been given to a server or a client. It
// calls none of their methods, so it does not see through a wrapper.
func markUsed(providers ...CertificateProvider) {
	for _, p := range providers {
		if ours, ok := p.(unwrapped); ok {
			ours.core().used.Store(true)
		}
	}
}

// unwrapped is a provider of this package.
type unwrapped interface{ core() *publisher }

func (p *publisher) core() *publisher { return p }

func (p *publisher) noteUse(isHandshake bool) {
	if p.handshaken.Load() {
		return
	}
	p.used.Store(true)
	if !isHandshake || p.handshaken.Swap(true) || p.started.Load() {
		return
	}
	p.after(wiringLimit, func(p *publisher) { p.owner.checkStarted() })
}

// expectUse also speaks at an early stop, because a webhook server without
// TLSOpts stops the manager when it finds no files.
func (p *publisher) expectUse(ctx context.Context) {
	if added, ok := managed.Provider[unwrapped](ctx); !ok || added.core() != p {
		return // Whether a wrapper is used cannot be told.
	}
	limit := p.Snapshot().clock.NewTimer(wiringLimit)
	defer limit.Stop()
	select {
	case <-limit.C():
	case <-ctx.Done():
	}
	if !p.used.Load() && !p.Snapshot().CAOnly {
		p.update(func() {
			p.report.logger().Info("Nothing serves or dials with this certificate provider so far",
				"cure", "give AddToManager livecert.WithWebhookServer(), or put provider.ServerTLS(p) in the server's TLSOpts, "+
					"unless that has p.GetCertificate already, or p only keeps Secrets for others")
		})
	}
}

// uncoveredNames follows the clients that ask for a name no certificate covers.
type uncoveredNames struct {
	count atomic.Uint64
	// latest has room for one name. A send to it while it is full takes no lock.
	latest chan string

	// The rest is guarded by the publisher's lock.
	published uint64
	// example is the first such name. Anyone can send one, so it is the only one kept.
	example string
	seenAt  time.Time
}

func (u *uncoveredNames) note(name string) {
	u.count.Add(1)
	select {
	case u.latest <- name:
	default:
	}
}

// countUncovered publishes at most once a second, however many clients there are.
func (p *publisher) countUncovered(ctx context.Context) {
	u := &p.uncovered
	for {
		select {
		case name := <-u.latest:
			p.update(func() {
				if u.example == "" {
					u.example = name
				}
				u.published, u.seenAt = u.count.Load(), p.Snapshot().clock.Now()
			})
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
}

// review adds the count to next, and returns a warning until the name is
// covered or the clients have stopped.
func (u *uncoveredNames) review(next *Snapshot, r *review) string {
	next.Counts.UncoveredNames += u.published
	covers := func(c Certificate) bool { return c.chain[0].VerifyHostname(u.example) == nil }
	if u.example == "" || r.passed(u.seenAt.Add(uncoveredNotice)) || slices.ContainsFunc(next.Certificates, covers) {
		u.example = ""
		return ""
	}
	return "a client asked for " + trust.Quote(u.example) + ", which no certificate covers: add that name to a certificate, or correct the client"
}
