package rotator_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// Reloader restarts the pods whenever the Secret's data changes, so a pod that
// wrote at its start would never stop being replaced.
func TestPodsThatStartDuringAWaitWriteNothing(t *testing.T) {
	s := parallelScene(t, quickly, func(o *rotator.Options) { o.Overlap = time.Hour })
	first := s.startReady(1)
	old := s.request(rotator.RotateAnnotation)
	s.awaitPhase(provider.PhasePromoted)
	first.stop()

	version := s.secret().ResourceVersion
	for range 3 {
		r := s.startReady(1)
		s.awaitDecisions()
		r.stop()
	}
	require.Equal(t, version, s.secret().ResourceVersion)
	require.True(t, holds(s.bundle(), old))

	// The old CA goes once some pod has lived for Overlap.
	quickly(&s.options)
	s.startReady(1)
	s.awaitReplaced(old)
}

// It takes a minute, the least by which a rotation is overdue.
func TestOverdueRotationIsReported(t *testing.T) {
	s := parallelScene(t, quickly)
	r := s.startReady(1)
	s.refuseWrites(webhookResource, "", forbidden("held by the test"))
	old := s.request(rotator.RotateAnnotation)
	await(t, "the rotation to be overdue", func() bool { return status(r).Overdue })
	s.awaitWarning(r, "is still staged")
	s.awaitEvent(corev1.EventTypeWarning, "RotationOverdue")

	s.intercept(nil)
	s.awaitReplaced(old)
	assert.False(t, status(r).Overdue)
}
