package rotation

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/provider"
)

// stageAndStop starts a wait, and stops the only replica once that has staged a CA.
func (s *scene) stageAndStop() *run {
	s.options.Settle = time.Hour
	stop := s.replica(s.cluster.Config)
	r := s.start("rotate --wait " + theSecret)
	r.awaitText("is published; the next step is due in")
	s.awaitStatus(func(r report) bool { return len(r.behind()) == 0 })
	stop()
	return r
}

// recordWarning records an Event as a replica would.
func (s *scene) recordWarning(reason provider.Reason, at time.Time) {
	s.create(&corev1.Event{
		ObjectMeta:     s.meta(strings.ToLower(string(reason))),
		Source:         corev1.EventSource{Component: "livecert"},
		InvolvedObject: corev1.ObjectReference{Kind: "Secret", Namespace: s.namespace, Name: theSecret},
		Type:           corev1.EventTypeWarning,
		Reason:         string(reason),
		LastTimestamp:  metav1.NewTime(at),
	})
}

func TestRotateCallsAStepLateOnlyWhenStatusDoes(t *testing.T) {
	s := newScene(t, brief, time.Hour)
	s.intervals.giveUp = 24 * time.Hour
	r := s.stageAndStop()

	// The step is past its earliest time. The warning shows that the wait has noticed.
	s.ahead.Store(int64(time.Hour + time.Minute))
	s.recordWarning(provider.ReasonTargetFailed, time.Now())
	r.awaitText("warning TargetFailed")
	require.Equal(t, "ok", s.status().Status)
	require.NotRegexp(t, "overdue|was to promote|due to promote", r.text())

	s.ahead.Store(int64(3*time.Hour + 2*time.Minute))
	require.Equal(t, "problem", s.status().Status)
	r.awaitText("overdue the rotator was to promote the new CA")
}

func TestAWaitWithNoTimeoutEndsOnlyWhenTheRotationIsOverdue(t *testing.T) {
	s := newScene(t, brief, time.Hour)
	s.intervals.giveUp = 10 * time.Minute
	r := s.stageAndStop()

	s.ahead.Store(int64(2 * time.Hour))
	s.recordWarning(provider.ReasonTargetFailed, time.Now())
	r.awaitText("warning TargetFailed")
	s.recordWarning(provider.ReasonSecretFailed, time.Now())
	s.ahead.Add(int64(time.Minute))
	r.awaitText("warning SecretFailed")

	s.ahead.Store(int64(4 * time.Hour))
	require.Regexp(t, "gave up waiting.*was to promote the new CA", r.exits(command.ExitProblem))
}

func TestWhatHeldAnEarlierPhaseUpIsNotRepeated(t *testing.T) {
	s := newScene(t, brief, time.Hour)
	s.intervals.giveUp = 24 * time.Hour
	s.install()
	r := s.start("rotate --wait " + theSecret)
	r.awaitText("requested")
	requested := s.status().Requests[0].Since
	s.replicaAfter(requested.Add(time.Second))
	r.awaitText("signs; the next step is due in")

	s.recordWarning(provider.ReasonRotationWaiting, requested)
	s.recordWarning(provider.ReasonTargetFailed, requested)
	s.ahead.Store(int64(2 * time.Hour))
	r.awaitText("TargetFailed")
	require.NotContains(t, r.text(), "RotationWaiting")
}

func TestASecretThatIsMadeAnewIsNoWithdrawnRequest(t *testing.T) {
	s := newScene(t, brief, brief)
	s.install()
	r := s.start("rotate --wait " + theSecret)
	r.awaitText("requested")
	require.NoError(t, s.cluster.Client.Delete(t.Context(), s.secret(theSecret)))
	r.awaitText("not found")
	s.setBundle(nil)
	require.NoError(t, s.cluster.Client.Update(t.Context(), &corev1.ConfigMap{ObjectMeta: s.meta("trust")}))
	s.replica(s.cluster.Config)
	require.NotContains(t, r.exits(command.ExitOK), "was removed")
}

// replicaAfter starts a replica once the clock has passed t, because Events have only seconds.
func (s *scene) replicaAfter(t time.Time) {
	time.Sleep(time.Until(t))
	s.replica(s.cluster.Config)
}
