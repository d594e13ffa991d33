package rotation

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/provider"
)

const tick = 100 * time.Millisecond

// patience is how long nothing may happen that should.
type patience struct {
	// late is before that is said, and stuck before a wait with no timeout ends.
	late, stuck time.Duration
}

// A waiter follows one request.
type waiter struct {
	*cluster
	patience
	invocation command.Invocation
	key        string
	// old are the CAs that the Secret had at the request, all of which the rotation replaces.
	old        []*x509.Certificate
	generation int
	// began is the start of the Events that are about this wait.
	began time.Time

	// state is the last sound one, whose phase was first seen at changed.
	state     *rotation.Inspection
	changed   time.Time
	withdrawn bool
	// keepers had an old CA at the last look.
	keepers []string
	// Lists are made at nextList, ever more rarely within a phase.
	listDelay backoff.Delay
	nextList  time.Time
	said      map[string]bool
}

func newWaiter(c *cluster, key string, state *rotation.Inspection, p patience, in command.Invocation) *waiter {
	return &waiter{
		cluster: c, patience: p, invocation: in, key: key, old: state.Published(), generation: state.Generation,
		state: state, changed: time.Now(), listDelay: backoff.Delay{First: 2 * tick, Max: 15 * time.Second}, said: map[string]bool{},
	}
}

// say prints a line, unless it has before.
func (w *waiter) say(label, text string) {
	if w.said[label+text] {
		return
	}
	w.said[label+text] = true
	var out strings.Builder
	command.Wrap(&out, fmt.Sprintf("%s  %-11s", time.Now().UTC().Format(time.TimeOnly+"Z"), label), text)
	_, _ = io.WriteString(w.invocation.Stdout, out.String()) // The exit code tells the outcome.
}

func (w *waiter) sayHowToFollow() {
	_, _ = fmt.Fprintf(w.invocation.Stdout, "To see how far it has come: %s status %s -n %s\n", w.invocation.Program, w.secret.Name, command.Printable(w.secret.Namespace))
}

func (w *waiter) wait(interruptible context.Context, secret *corev1.Secret, timeout time.Duration) (int, error) {
	if w.began = annotatedAt(secret, w.key); isQueued(w.state, w.key) {
		w.began = w.state.Since
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(interruptible)
	defer cancel()
	if timeout > 0 {
		defer time.AfterFunc(timeout, cancel).Stop()
	}
	changes := make(chan change)
	watching.Go(func() { w.watch(ctx, secret.ResourceVersion, changes) })
	ticker := time.NewTicker(tick)
	defer ticker.Stop()

	for ctx.Err() == nil && !w.withdrawn && (timeout > 0 || !w.isStuck()) {
		select {
		case <-ctx.Done():
		case c := <-changes:
			if c.denied {
				return 0, fmt.Errorf("the request was made, but cannot be followed: %w", c.err)
			}
			w.take(c)
		case <-ticker.C:
			if done, err := w.look(ctx); done || err != nil {
				return command.ExitOK, err
			}
		}
	}
	defer w.sayHowToFollow()
	switch {
	case interruptible.Err() != nil:
		w.say("stopped", "interrupted; the request stands, and the rotation goes on")
		return exitInterrupted, nil
	case w.withdrawn:
		w.say("failed", "the annotation "+w.key+" was removed before a replica took it up")
	default:
		w.say("failed", "gave up waiting, though the request stands: "+w.obstacle())
	}
	return command.ExitProblem, nil
}

// A change is a new version of the Secret, or why there is none.
type change struct {
	secret *corev1.Secret
	err    error
	// denied is set if RBAC never allowed the watch. Later, a denial may be an API server's restart.
	denied bool
}

// watch sends every version after the given one. After a gap it goes on from the present.
func (c *cluster) watch(ctx context.Context, version string, changes chan<- change) {
	send := func(c change) {
		select {
		case changes <- c:
		case <-ctx.Done():
		}
	}
	retry := backoff.Delay{First: tick, Max: 5 * time.Second}
	for ; ctx.Err() == nil; version = "" {
		opts := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", c.secret.Name).String(), ResourceVersion: version}
		if stream, err := c.watcher.CoreV1().Secrets(c.secret.Namespace).Watch(ctx, opts); err == nil {
			for e := range stream.ResultChan() {
				if secret, ok := e.Object.(*corev1.Secret); e.Type == watch.Deleted {
					send(change{err: fmt.Errorf("secret %s was deleted; a running replica restores it", c.secret)})
				} else if ok {
					send(change{secret: secret})
				}
			}
			stream.Stop()
		} else if ctx.Err() == nil {
			send(change{err: fmt.Errorf("watch secret %s: %w", c.secret, inject.Reportable(err)), denied: version != "" && apierrors.IsForbidden(err)})
		}
		backoff.Sleep(ctx, retry.Next())
	}
}

func (w *waiter) take(c change) {
	now, last := time.Now(), w.state
	var state *rotation.Inspection
	if c.err == nil {
		state, c.err = w.read(c.secret, now)
	}
	if c.err != nil {
		w.say("warning", c.err.Error())
		return
	}
	w.state, w.withdrawn = state, c.secret.Annotations[w.key] == "" && state.Generation == w.generation
	if state.Generation == last.Generation && state.Phase() == last.Phase() {
		return
	}
	w.changed, w.nextList = now, now
	w.listDelay.Reset()
	next := fmt.Sprintf("; the next step is due in %s", max(0, state.Rotation.At.Sub(now)).Round(time.Second))
	switch phase := state.Phase(); phase {
	case provider.PhaseStaged:
		w.say(string(phase), shortName(state.Next.Cert())+" is published"+next)
	case provider.PhasePromoted:
		w.say(string(phase), shortName(state.Signer.Cert())+" signs"+next)
	default:
		w.say(string(phase), shortName(state.Signer.Cert())+" is the only CA in the Secret")
	}
}

// isIgnored says whether a replica could take the request up, and none has.
func (w *waiter) isIgnored() bool {
	return slices.Contains(w.state.Pending, w.key) && !isQueued(w.state, w.key)
}

func (w *waiter) isPruned() bool {
	return !slices.ContainsFunc(w.old, func(ca *x509.Certificate) bool { return holds(w.state.Published(), ca) })
}

// isOnSchedule says whether the rotator is sitting out a wait that lasts until then.
func (w *waiter) isOnSchedule(until time.Time) bool {
	return w.state.Phase() != provider.PhaseSteady && !w.isIgnored() && !w.isPruned() && time.Now().Before(until)
}

func (w *waiter) isLate() bool {
	return time.Since(w.changed) > w.late && !w.isOnSchedule(w.state.Rotation.At.Add(w.late))
}

func (w *waiter) isStuck() bool {
	return time.Since(w.changed) > w.stuck && !w.isOnSchedule(w.state.Rotation.Overdue)
}

func (w *waiter) obstacle() string {
	switch {
	case w.isIgnored():
		return "no replica has taken the request up; see that one is running, and what it logs"
	case w.isPruned() && len(w.keepers) > 0:
		return "the old CA is still in " + strings.Join(w.keepers, ", ")
	case w.isPruned():
		return "the bundles have not been read"
	default:
		return fmt.Sprintf("the rotation is still %s, and is due to %s at %s",
			w.state.Phase(), after(w.state.Phase()).describe(), trust.Date(w.state.Rotation.At))
	}
}

// look reads the bundles once the Secret is rid of the old CAs, and the replicas'
// warnings while something is late.
func (w *waiter) look(ctx context.Context) (done bool, err error) {
	if time.Now().Before(w.nextList) || !w.isPruned() && !w.isLate() {
		return false, nil
	}
	defer func() { w.nextList = time.Now().Add(w.listDelay.Next()) }()
	if w.isPruned() {
		if done, err = w.lookAtBundles(ctx); done || err != nil {
			return done, err
		}
	}
	if w.isLate() && ctx.Err() == nil {
		w.say("waiting", w.obstacle())
		events, _ := w.events(ctx) // They only explain.
		for _, e := range events {
			// What held an earlier phase up has given way.
			over := e.Reason == string(provider.ReasonRotationWaiting) && e.Time.Before(w.state.Since)
			if e.Type == corev1.EventTypeWarning && !e.Time.Before(w.began) && !over {
				w.say("warning", e.Reason+": "+e.Message)
			}
		}
	}
	return false, nil
}

func (w *waiter) lookAtBundles(ctx context.Context) (done bool, err error) {
	holders, failures := w.holders(ctx, w.state)
	if ctx.Err() != nil {
		return false, nil //nolint:nilerr // The caller says why the wait has ended.
	}
	w.keepers = nil
	for _, h := range holders {
		if slices.ContainsFunc(h.stale(w.state), func(ca *x509.Certificate) bool { return holds(w.old, ca) }) {
			w.keepers = append(w.keepers, h.spec.String())
		}
	}
	mayPass := func(err error) bool { return !apierrors.IsForbidden(err) }
	switch {
	case len(w.keepers) > 0:
	case len(failures) == 0:
		w.say("done", fmt.Sprintf("the old CA is gone from the bundles (objects found: %d)", len(holders)))
		w.sayWhereItMayRemain()
		return true, nil
	case !slices.ContainsFunc(failures, mayPass):
		return false, fmt.Errorf("the old CA is gone from the Secret, but not every bundle can be read: %w", errors.Join(failures...))
	}
	for _, err := range failures {
		w.say("warning", inject.Reportable(err).Error())
	}
	return false, nil
}

func (w *waiter) sayWhereItMayRemain() {
	if w.allNamespaces {
		w.say("note", "Field targets were not searched")
	} else {
		w.say("note", "Field targets were not searched, nor ConfigMaps in other namespaces, which -A includes")
	}
	for _, ca := range w.old {
		if !w.state.Issued(ca) && w.key != rotation.RotateEmergencyAnnotation {
			w.say("note", shortName(ca)+" was adopted, so it stays in any shared bundle that had it before: remove it there once nobody needs it")
		}
	}
}
