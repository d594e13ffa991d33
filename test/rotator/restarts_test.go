package rotator_test

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

const checkpointKey = "livecert-checkpoint.json"

// hasCheckpoint tells the write of a checkpoint from a step, which removes it.
func hasCheckpoint(r *http.Request) bool {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	var secret corev1.Secret
	_, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &secret)
	return err == nil && secret.Data[checkpointKey] != nil
}

func TestRotationEndsUnderShortLivedPods(t *testing.T) {
	t.Parallel()
	const podLife, maxPods = 2 * time.Second, 40
	for annotation, waits := range map[string]struct{ settle, overlap, total time.Duration }{
		rotator.RotateAnnotation:          {time.Second, 5 * time.Second, 6 * time.Second},
		rotator.RotateEmergencyAnnotation: {4 * time.Second, time.Hour, 8 * time.Second},
	} {
		t.Run(annotation, func(t *testing.T) {
			s := parallelScene(t, func(o *rotator.Options) { o.Settle, o.Overlap = waits.settle, waits.overlap })
			s.startReady(1).stop()
			old, began := s.request(annotation), time.Now()
			for holds(s.bundle(), old) {
				require.Less(t, len(s.replicas), maxPods, "the rotation is still %s", phaseOf(s.secret()))
				r := s.startUnlisted()
				await(t, "a certificate", func() bool { return leaf(r) != nil })
				time.Sleep(podLife) // This is its life, not a wait for anything.
				r.stopRotator()
			}
			t.Logf("it took %d pods and %d writes to the Secret", len(s.replicas)-1, s.writes("secrets")-1)
			assert.GreaterOrEqual(t, time.Since(began), waits.total)
			assert.Equal(t, provider.PhaseSteady, phaseOf(s.secret()))
			assert.False(t, slices.ContainsFunc(s.events(), func(e corev1.Event) bool { return e.Reason == "WriteFight" || e.Reason == "Checkpoint" }))
		})
	}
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
