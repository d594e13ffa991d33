package cabundle

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/inject"
	"github.com/livecert/livecert/internal/logging"
	"github.com/livecert/livecert/internal/target"
	"github.com/livecert/livecert/internal/trust"
	"github.com/livecert/livecert/provider"
)

// problemRecheck is for problems that end with no event, as a fight does.
const problemRecheck = time.Second

// An injector keeps the source's CAs in a Guard's targets.
type injector struct {
	client  *target.Client
	clients *clients
	writer  *inject.Writer
	access  *inject.Access
	overlap time.Duration
	log     logr.Logger
	woken   chan struct{}

	mu      sync.Mutex
	outcome choice.Outcome
	status  status

	// Only run uses the rest.
	source record.Source
	// switchedFrom is what source.Proven was before. The other replicas have
	// made that switch too by switchedBy.
	switchedFrom []*x509.Certificate
	switchedBy   time.Time
	objects      map[string]*memory
}

type status struct {
	err error
	// blocked are the objects whose writes this server's own webhook must admit.
	blocked []string
}

func newInjector(client *target.Client, specs []target.Spec, clients *clients, opts GuardOptions) *injector {
	in := &injector{client: client, clients: clients, overlap: opts.Overlap, log: opts.Logger, woken: make(chan struct{}, 1), objects: map[string]*memory{}}
	var needs []target.Permission
	for _, spec := range specs {
		needs = append(needs, spec.PatchPermission())
	}
	in.writer, in.access = inject.NewWriter(in.wake), inject.NewAccess(client, in.wake, needs...)
	return in
}

func (in *injector) wake() {
	select {
	case in.woken <- struct{}{}:
	default:
	}
}

func (in *injector) offer(outcome choice.Outcome) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.outcome = outcome
	in.wake()
}

func (in *injector) conditions() []provider.Condition {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.status.err == nil {
		return nil
	}
	return []provider.Condition{engine.Failure(provider.ReasonTargetFailed, "Inject", in.status.err)}
}

// needsReadiness says whether the object cannot be written until a replica is ready.
func (in *injector) needsReadiness(name string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Contains(in.status.blocked, name)
}

// run calls report whenever the result of problem has changed.
func (in *injector) run(ctx context.Context, report func()) {
	in.log = logging.Default(cmp.Or(in.log, logr.FromContextOrDiscard(ctx)))
	var reviewing sync.WaitGroup
	reviewing.Go(func() { in.access.Run(ctx) })
	defer reviewing.Wait()
	defer in.writer.Wait()

	for ctx.Err() == nil {
		in.mu.Lock()
		outcome, before := in.outcome, in.status
		in.mu.Unlock()
		status, again := in.pass(ctx, outcome, time.Now().UTC())
		in.mu.Lock()
		in.status = status
		in.mu.Unlock()
		if fmt.Sprint(status.err) != fmt.Sprint(before.err) {
			report()
		}
		wait := time.Minute // Timers stop while a machine is suspended.
		if status.err != nil {
			wait = problemRecheck
		}
		if !again.IsZero() {
			wait = min(wait, time.Until(again))
		}
		select {
		case <-time.After(wait):
		case <-in.woken:
		case <-ctx.Done():
		}
	}
}

// pass starts the writes that are needed, and returns when more may be.
func (in *injector) pass(ctx context.Context, outcome choice.Outcome, now time.Time) (s status, again time.Time) {
	for _, denied := range in.access.Denied() {
		s.err = errors.Join(s.err, errors.New(denied))
	}
	if len(outcome.Chains) == 0 {
		return s, again
	}
	if err := in.follow(outcome, now); err != nil {
		return status{err: errors.Join(s.err, err)}, again
	}
	if now.Before(in.switchedBy) {
		again = in.switchedBy
	}
	members := slices.DeleteFunc(in.clients.members(), func(m member) bool { return len(m.ours) == 0 })
	var ours []target.Slot
	for _, m := range members {
		ours = append(ours, m.ours...)
	}
	// An object that comes back within the overlap gets its ledger back.
	past := maps.Clone(in.objects)
	maps.DeleteFunc(in.objects, func(_ string, known *memory) bool { return !known.nextDue.After(now) })
	for _, m := range members {
		name := m.Spec.String()
		known := cmp.Or(past[name], &memory{})
		in.objects[name] = known
		patch, err := in.plan(m, known, outcome, now)
		in.writer.Inject(ctx, in.client, m.Member, patch, func() {
			in.log.Info("Updated the injected CAs", "target", name, "bundlesChanged", len(patch.Changes))
		})
		if err = cmp.Or(in.writer.Err(name), err); err != nil {
			s.err = errors.Join(s.err, fmt.Errorf("inject into %s: %w", name, err))
		}
		if inject.OwnWebhook(err, ours) != "" {
			s.blocked = append(s.blocked, name)
		}
		if again = trust.Sooner(again, known.nextDue); !known.overdueSince.IsZero() {
			again = trust.Sooner(again, now.Add(problemRecheck))
		}
	}
	return s, again
}
