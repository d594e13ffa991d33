package rotator_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/rotator"
)

func TestReplicaWhoseReadsAreThrottledServesFromItsWatchAndWritesNothing(t *testing.T) {
	t.Parallel()
	for name, retryAfter := range map[string]int{"refused at once": 0, "retried by the client": 5} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, func(o *rotator.Options) { o.Settle = 2 * time.Second })
			s.startReady(1)
			throttled := s.startReady(1)
			s.admit()
			throttled.proxy.Reject(apierrors.NewTooManyRequests("slow down", retryAfter).Status(), "get", "list")

			old := s.request(rotator.RotateEmergencyAnnotation)
			await(t, "the bundle to lose the old CA", func() bool { return !holds(s.bundle(), old) })
			require.Error(t, leaf(throttled).CheckSignatureFrom(old), "it still serves under the old CA")
			s.awaitReplaced(old)
			s.requireNoFailure(2)
			s.awaitProblem(throttled, "a write needs a get")
			assert.Zero(t, throttled.attempts("secrets")+throttled.attempts(webhookResource))

			require.NoError(t, throttled.proxy.Restore())
			s.awaitHealthy(throttled)
		})
	}
}

// With its watch of the Secret held up, a replica sees only the target lose a CA.
func TestReplicaWhoseWatchOfTheSecretLagsPutsNoPrunedCABack(t *testing.T) {
	s := parallelScene(t, quickly)
	s.startReady(1)
	behind := s.startReady(1)
	behind.proxy.LagOnly("secrets", 20*time.Second)
	before := s.writes(webhookResource)
	s.rotate()
	assert.Equal(t, parse(s.secret().Data["ca.crt"]), s.bundle())
	await(t, "one write to stage and one to prune", func() bool { return s.writes(webhookResource) == before+2 })
}

func TestReplicaStartsOnAnAPIServerThatIsSlowToRead(t *testing.T) {
	s := parallelScene(t)
	s.startReady(1)
	s.intercept(func(ctx context.Context, _ testcluster.Request) *metav1.Status {
		select {
		case <-time.After(16 * time.Second):
		case <-ctx.Done():
		}
		return nil
	})
	r := s.start()
	s.awaitProblem(r, "no answer from the API server within 10s")
	s.awaitReady(r)
}
