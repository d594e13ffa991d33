package rotator_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// A tally counts writes on the wire, where a proxy for each replica would be too slow.
type tally struct {
	mu       sync.Mutex
	accepted map[string]int
	// sent counts every request for a Secret or a target, bar the watches' own.
	sent int
	// secretReads counts answered reads of the Secret, and underWay unanswered requests.
	secretReads, underWay int
}

func (c *tally) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		path := strings.Split(r.URL.Path, "/")
		i := slices.IndexFunc(path, func(part string) bool { return part == "secrets" || strings.HasSuffix(part, "webhookconfigurations") })
		if i < 0 || r.URL.Query().Has("fieldSelector") {
			return next.RoundTrip(r)
		}
		c.do(func() { c.sent, c.underWay = c.sent+1, c.underWay+1 })
		response, err := next.RoundTrip(r)
		c.do(func() {
			switch c.underWay--; {
			case err != nil || response.StatusCode >= http.StatusMultipleChoices:
			case r.Method != http.MethodGet:
				c.accepted[path[i]]++
			case path[i] == "secrets":
				c.secretReads++
			}
		})
		return response, err
	})
}

func (c *tally) do(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// atRest is awaitDecisions for replicas with no proxy. It then starts a new count.
func (c *tally) atRest(s *scene, replicas []provider.CertificateProvider) (accepted map[string]int, sent int) {
	s.t.Helper()
	for _, r := range replicas {
		s.awaitStates(r, provider.TargetInjected, provider.TargetInjected)
	}
	c.do(func() { sent = c.sent })
	for range markRounds {
		c.do(func() { c.secretReads = 0 })
		s.mark()
		await(s.t, "the replicas to see the mark", func() (done bool) {
			c.do(func() { done = c.secretReads >= len(replicas) && c.underWay == 0 })
			return done
		})
	}
	c.do(func() { accepted, c.accepted, c.sent = c.accepted, map[string]int{}, 0 })
	return accepted, sent
}

// It is not parallel, so that the times it logs mean something.
func TestColdStartAndWriteCounts(t *testing.T) {
	for _, n := range []int{3, 50} {
		t.Run(fmt.Sprint(n, " replicas"), func(t *testing.T) {
			s := newScene(t, quickly)
			s.install(mutatingWebhook)
			s.options.Targets = append(s.options.Targets, cabundle.MutatingWebhook(s.ns))
			s.options.Logger = logr.FromSlogHandler(slog.DiscardHandler)
			writes, cfg := &tally{accepted: map[string]int{}}, rest.CopyConfig(s.config)
			cfg.Wrap(writes.wrap)
			want := func(secrets, each int) map[string]int {
				return map[string]int{"secrets": secrets, webhookResource: each, "mutatingwebhookconfigurations": each}
			}

			began := time.Now()
			replicas := make([]provider.CertificateProvider, n)
			for i := range replicas {
				var err error
				replicas[i], err = rotator.New(cfg, s.options)
				require.NoError(t, err)
				conformance.Start(t, replicas[i])
			}
			for _, r := range replicas {
				conformance.Await(t, r, "readiness", func(*provider.Snapshot) bool { return r.Ready(nil) == nil })
				require.True(t, leaf(r).Equal(leaf(replicas[0])))
			}
			t.Logf("cold start: all ready in %s", time.Since(began).Round(time.Millisecond))
			accepted, _ := writes.atRest(s, replicas)
			assert.Equal(t, want(1, 1), accepted)

			old := s.request(rotator.RotateAnnotation)
			for _, r := range replicas {
				conformance.Await(t, r, "the new CA", func(s *provider.Snapshot) bool { return !holds(s.CAs, old) })
			}
			accepted, sent := writes.atRest(s, replicas)
			assert.Equal(t, want(3, 2), accepted)
			t.Logf("one rotation: %d requests, of which these were accepted writes: %v", sent, accepted)

			accepted, _ = writes.atRest(s, replicas)
			assert.Empty(t, accepted)
		})
	}
}

func TestSettleDoesNotDelayTheFirstStart(t *testing.T) {
	s := parallelScene(t, func(o *rotator.Options) { o.Settle = time.Hour })
	s.create(&corev1.Secret{ObjectMeta: s.meta(secretName)})
	s.refuseWrites(webhookResource, "", forbidden("not yet"))
	r := s.start()
	s.awaitProblem(r, "not yet")
	require.ErrorContains(t, r.Ready(nil), "would refuse what is being served")
	require.ErrorContains(t, r.Ready(nil), "not yet", "the cause")

	s.intercept(nil)
	s.awaitReady(r)
	assert.True(t, holds(s.bundle(), s.signer()))
}

func TestRequestIsHandledOnce(t *testing.T) {
	s := parallelScene(t, quickly)
	s.startReady(1)
	s.rotate()
	s.replicas[0].stop()
	s.editSecret(func(secret *corev1.Secret) { delete(secret.Annotations, rotator.RotateAnnotation) })
	s.startReady(1)
	s.editSecret(func(secret *corev1.Secret) { secret.Annotations = map[string]string{rotator.RotateAnnotation: "1"} })
	s.awaitDecisions()
	assert.Equal(t, 1+3, s.writes("secrets"))
}

func TestMetadataCausesNoFight(t *testing.T) {
	s := parallelScene(t, quickly)
	s.withOwner()
	placeholder := &corev1.Secret{ObjectMeta: s.meta(secretName), Type: "livecert.test/theirs", Data: map[string][]byte{"theirs": {}}}
	placeholder.Labels = map[string]string{"team": "theirs"}
	s.create(placeholder)
	s.options.Labels, s.options.Annotations = map[string]string{"team": "ours", "release": "1"}, map[string]string{"note": "1"}
	s.options.Owner.Controller = ptr.To(true)
	s.startReady(1)
	s.options.Labels, s.options.Annotations = map[string]string{"release": "2"}, map[string]string{"note": "2"}
	s.startReady(1)
	s.awaitDecisions()
	require.Equal(t, 1, s.writes("secrets"), "content and metadata in one write")

	s.rotate()
	secret := s.secret()
	assert.Equal(t, map[string]string{"team": "theirs", "release": "1"}, secret.Labels)
	assert.Equal(t, "1", secret.Annotations["note"])
	assert.Equal(t, []metav1.OwnerReference{*s.options.Owner}, secret.OwnerReferences)
	assert.Equal(t, placeholder.UID, secret.UID)
	assert.Equal(t, placeholder.Type, secret.Type)
	assert.Contains(t, secret.Data, "theirs")

	s.editSecret(func(secret *corev1.Secret) { delete(secret.Labels, "release") })
	await(t, "the label to come back", func() bool { return s.secret().Labels["release"] != "" })
}

// fight undoes r's writes to a resource until it says so, and checks their rate.
func (s *scene) fight(r *replica, resource string, undo func(context.Context) error) {
	s.t.Helper()
	began, before := time.Now(), s.writes(resource)
	rival := fleet.StartLoad(1, 30*time.Millisecond, undo)
	s.t.Cleanup(rival.Stop)
	s.awaitProblem(r, "another writer keeps undoing our writes")
	s.awaitEvent(corev1.EventTypeWarning, "WriteFight")
	await(s.t, "more repairs than a burst", func() bool { return s.writes(resource)-before >= 10 })
	assert.LessOrEqual(s.t, s.writes(resource)-before, 6+int(2*time.Since(began).Seconds()), "a burst, then under two a second")
	rival.Stop()
	s.awaitHealthy(r)
}

func TestFightOverABundle(t *testing.T) {
	s := parallelScene(t)
	r := s.startReady(1)
	config := s.webhooks()
	s.fight(r, webhookResource, func(ctx context.Context) error {
		return s.cluster.Client.Patch(ctx, config, client.RawPatch(types.JSONPatchType,
			[]byte(`[{"op":"add","path":"/webhooks/0/clientConfig/caBundle","value":"Cg=="}]`)))
	})
	await(t, "the last repair", func() bool { return holds(s.bundle(), s.signer()) })
}

// The rival is too slow for our writes ever to be held up.
func TestSlowFight(t *testing.T) {
	s := parallelScene(t)
	r := s.startReady(1)
	awaitEvery(t, time.Second, "the report of a fight", func() bool {
		if len(s.bundle()) > 0 {
			s.setBundle(nil)
		}
		return len(r.Lines("another writer keeps undoing our writes")) > 0
	})
	s.awaitHealthy(r)
}

func TestStarvedWriteIsReported(t *testing.T) {
	s := parallelScene(t)
	var changes atomic.Int32
	s.intercept(func(ctx context.Context, r testcluster.Request) *metav1.Status {
		if r.IsWrite() && r.Resource == webhookResource {
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{"n":"%d"}}}`, changes.Add(1))
			_, err := s.cluster.Clientset.AdmissionregistrationV1().ValidatingWebhookConfigurations().Patch(ctx, s.ns, types.MergePatchType, patch, metav1.PatchOptions{})
			assert.NoError(t, err)
		}
		return nil
	})
	r := s.start()
	s.awaitProblem(r, "by changing the object before they land")
	s.intercept(nil)
	s.awaitHealthy(r)
}

func TestFightWithAnOldCopyOfTheSecret(t *testing.T) {
	s := parallelScene(t, quickly)
	r := s.startReady(1)
	backup := s.secret()
	s.rotate()
	current := s.signer()
	s.fight(r, "secrets", func(ctx context.Context) error {
		secret := &corev1.Secret{ObjectMeta: s.meta(secretName), Type: backup.Type, Data: maps.Clone(backup.Data)}
		return s.cluster.Client.Update(ctx, secret)
	})
	await(t, "the last repair", func() bool { return s.signer().Equal(current) })
	assert.False(t, holds(s.bundle(), parse(backup.Data["ca.crt"])[0]), "the pruned CA came back")
}

func TestConflictThatIsNoRaceIsReported(t *testing.T) {
	s := parallelScene(t, quickly)
	s.refuseWrites("secrets", "", metav1.Status{Code: http.StatusConflict, Reason: metav1.StatusReasonConflict, Message: "a policy says no"})
	r := s.start()
	s.awaitProblem(r, "a policy says no")
	s.intercept(nil)
	s.awaitHealthy(r)
}
