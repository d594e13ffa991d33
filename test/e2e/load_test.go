package e2e_test

import (
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/internal/testing/witness"
)

const (
	callPause = 100 * time.Millisecond
	// stepCalls is how many calls end each step, so that its last state is tried too.
	stepCalls = 30
)

// A load makes admissions through the API server without a break, and divides
// them into the steps of a scenario.
type load struct {
	*operator
	calls *fleet.Load
	// counted and countedFailures are the calls that earlier steps took.
	counted, countedFailures int

	mu sync.Mutex
	// served has the serial number in each pod's latest answer.
	served map[string]string
}

// startLoad counts from the first call that a pod answers, and returns once
// all have. Earlier calls find no pod, but none may meet a bad certificate.
func (o *operator) startLoad() *load {
	o.t.Helper()
	l := &load{operator: o, served: map[string]string{}}
	await(o.t, "the first admission", func() error {
		err := l.admit(ctx)
		if err != nil {
			assert.NotContains(o.t, err.Error(), "tls: ", "a pod was ready before it was trusted")
		}
		return err
	})
	o.t.Logf("The first admission passed %s after the install", time.Since(o.installed).Round(100*time.Millisecond))
	l.calls = fleet.StartLoad(1, callPause, l.admit)
	o.t.Cleanup(l.calls.Stop)
	o.awaitRollout()
	l.awaitAnswers("an answer from each pod", func(string) bool { return true })
	return l
}

func (l *load) admit(ctx context.Context) error {
	warnings, err := cluster.AdmissionWarnings(ctx, l.admittedNamespace())
	if err != nil {
		return fmt.Errorf("at %s: %w", time.Now().Format(time.TimeOnly), err)
	}
	answer, found := witness.Find(warnings)
	if !found {
		return testcluster.ErrWebhookSkipped
	}
	if l.program == server && answer.Serial == "" {
		return fmt.Errorf("pod %s answered without a new handshake", answer.Pod)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.served[answer.Pod] = answer.Serial
	return nil
}

// awaitServed waits until the API server has been shown cert by every pod.
func (l *load) awaitServed(cert *x509.Certificate) {
	l.t.Helper()
	want := witness.Serial(cert)
	l.awaitAnswers("each pod to serve "+want, func(serial string) bool { return serial == want })
}

func (l *load) awaitAnswers(what string, wanted func(serial string) bool) {
	l.t.Helper()
	await(l.t, what, func() error {
		pods := l.podNames()
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, pod := range pods {
			serial, answered := l.served[pod]
			if !answered || !wanted(serial) {
				return fmt.Errorf("pod %s has not; the last answers were %q", pod, l.served)
			}
		}
		return nil
	})
}

func (l *load) awaitCalls(count int) {
	l.t.Helper()
	before, _ := l.calls.Tally()
	await(l.t, "more admissions", func() error {
		if calls, _ := l.calls.Tally(); calls < before+count {
			return fmt.Errorf("%d of %d have ended", calls-before, count)
		}
		return nil
	})
}

// noneFailed ends a step in which every admission must have passed.
func (l *load) noneFailed(step string) {
	l.t.Helper()
	failures := l.endStep(row{step: step})
	if len(failures) > 0 {
		l.t.Errorf("%s: %d admissions failed\nfirst: %v\nlast:  %v", step, len(failures), failures[0], failures[len(failures)-1])
	}
}

// someFailed ends a step in which the API server must have refused a certificate for that cause.
func (l *load) someFailed(step, cause string) {
	l.t.Helper()
	failures := l.endStep(row{step: step, control: true})
	if assert.NotEmpty(l.t, failures, step) {
		assert.ErrorContains(l.t, failures[0], cause, step)
	}
}

func (l *load) endStep(r row) []error {
	l.t.Helper()
	l.awaitCalls(stepCalls)
	calls, failures := l.calls.Tally()
	failures = failures[l.countedFailures:]
	r.scenario = strings.TrimPrefix(l.t.Name(), "Test")
	r.calls = calls - l.counted
	r.failed = len(failures)
	results.add(r)
	l.counted += r.calls
	l.countedFailures += r.failed
	return failures
}
