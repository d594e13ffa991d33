// Package reconcile is the rotator's I/O. It reads the Secrets and targets, asks
// package protocol what to do, sends the writes, and tells the provider what to serve.
package reconcile

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/livecert/livecert/rotator/internal/protocol"
)

const (
	// Certificates' dates are compared on a tick, not with a timer set for the
	// day, because timers stop while a machine is suspended.
	slowestTick = time.Second
	fastestTick = 10 * time.Millisecond
	// busyTick applies while a write or a restore is waiting for its turn.
	busyTick = 50 * time.Millisecond
	maxSteps = 16
)

// A reconciler does one replica's reading, deciding and writing.
type reconciler struct {
	*observer
	writer *writer
	events *events
	// publish gets what to serve and to report, after every decision.
	publish func(protocol.Served, protocol.Plan)

	memory  protocol.Memory
	started time.Time
	// steps are the latest that the CAs have taken. To come back to one, as when
	// an old copy of the Secret keeps being applied, is a fight and not progress.
	steps []protocol.Progress
}

func (r *reconciler) run(ctx context.Context) {
	defer r.writer.sending.Wait()
	defer r.readingAside.Wait()
	r.started = time.Now()
	tick := min(slowestTick, max(fastestTick, min(r.config.Settle/4, r.config.Overlap/4, r.config.LeafLifetime/20, r.config.CALifetime/50)))
	timer := time.NewTimer(tick)
	defer timer.Stop()
	for ctx.Err() == nil {
		if waiting := r.reconcile(ctx); waiting {
			timer.Reset(min(tick, busyTick))
		} else {
			timer.Reset(tick)
		}
		select {
		case result := <-r.writer.results:
			r.finish(ctx, result)
		case <-r.wake:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// reconcile says whether something is waiting for its turn.
func (r *reconciler) reconcile(ctx context.Context) (waiting bool) {
	readMain, readAll := r.refresh(ctx)
	plan, writes, waiting := r.decide()

	// A watch may lag, so nothing is written on the word of an earlier read.
	// A write to the CA's Secret depends on the other objects too.
	if len(writes) > 0 && !readMain {
		r.main.stale = true
		r.refresh(ctx)
		plan, writes, waiting = r.decide()
	}
	if len(writes) > 0 && writes[0].object == r.main && !readAll {
		for _, obj := range append(r.others(), r.main) {
			obj.stale = true
		}
		r.refresh(ctx)
		plan, writes, waiting = r.decide()
	}
	if ctx.Err() != nil {
		return false // The reads failed because we are stopping.
	}
	r.publish(r.memory.Served(), plan)
	r.events.findings(r.view.Main.Object, plan.Findings)
	for _, w := range writes {
		r.writer.start(ctx, w)
	}
	return waiting
}

func (r *reconciler) finish(ctx context.Context, result result) {
	result.object.pace.wrote(result.err)
	result.object.stale = true
	if result.err != nil || ctx.Err() != nil || result.notice.Reason == protocol.ReasonCheckpoint {
		return
	}
	if result.notice.Reason != protocol.ReasonIssued { // Renewals recur with no rival.
		result.object.pace.repaired(time.Now())
	}
	r.events.wrote(cmp.Or(result.stored, r.view.Main.Object), result.notice)
}

// decide returns the plan, those of its writes that may go out now, and whether
// something is waiting. A write to the CA's Secret comes first.
func (r *reconciler) decide() (plan protocol.Plan, writes []write, waiting bool) {
	now := time.Now()
	objects := append(r.others(), r.main)
	if step := r.view.Main.Progress(); step != (protocol.Progress{}) && !slices.Contains(r.steps, step) {
		r.steps = append(r.steps[max(0, len(r.steps)-maxSteps):], step)
		for _, obj := range objects {
			obj.pace.progress()
		}
	}
	for _, obj := range objects {
		obj.access.WriteErr = obj.pace.err(now)
	}
	at := protocol.Time{Wall: now.Round(0), Mono: now.Sub(r.started)}
	plan = protocol.Decide(r.config, &r.view, &r.memory, at)

	consider := func(obj *object, w *write) {
		switch {
		case obj.pace.writing:
		case w == nil:
			obj.pace.idle()
		case obj.pace.allows(now):
			w.object = obj
			writes = append(writes, *w)
		default:
			waiting = true
		}
	}
	consider(r.main, r.writer.secretWrite(plan.Main))
	for i, extra := range plan.Extras {
		consider(r.extras[i], r.writer.secretWrite(extra))
	}
	for i, bundle := range plan.Bundles {
		consider(r.targets[i], bundleWrite(r.clients[i], bundle))
	}
	return plan, writes, waiting || plan.Recheck || !r.view.Main.Recorded && r.view.Main.Refusal == nil
}
