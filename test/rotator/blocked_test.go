package rotator_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

const slowWebhook = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: slow-%[1]s}
webhooks:
- name: slow.livecert.test
  sideEffects: None
  admissionReviewVersions: [v1]
  failurePolicy: Ignore
  timeoutSeconds: 16
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [secrets]}]
  clientConfig: {url: %[2]q, caBundle: %[3]s}
`

func TestSlowWebhookOnlyDelaysAWrite(t *testing.T) {
	s := parallelScene(t)
	var calls atomic.Int32
	slow := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		review, _ := io.ReadAll(r.Body)
		if calls.Add(1); !strings.Contains(string(review), `"dryRun":true`) {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(slow.Close)
	s.apply(slowWebhook, s.ns, slow.URL, base64.StdEncoding.EncodeToString(pemread.EncodeCertificates(slow.Certificate())))
	await(t, "the API server to call it", func() bool {
		require.NoError(t, s.cluster.Client.Create(t.Context(), &corev1.Secret{ObjectMeta: s.meta("probe")}, client.DryRunAll))
		return calls.Load() > 0
	})

	r := s.startReady(1)
	assert.Equal(t, 1, r.attempts("secrets"))
	assert.Empty(t, r.Errors())
}

func TestHangingTargetHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		verb         string
		fromTheStart bool
	}{"first read": {"get", true}, "later read": {"get", false}, "write": {"patch", true}} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, quickly)
			s.install(mutatingWebhook)
			s.options.Targets = append(s.options.Targets, cabundle.MutatingWebhook(s.ns).Optional())
			var hang atomic.Bool
			var hung, timedOut atomic.Int32
			released := make(chan struct{})
			s.intercept(func(ctx context.Context, r testcluster.Request) *metav1.Status {
				if hang.Load() && r.Resource == "mutatingwebhookconfigurations" && r.Verb == c.verb {
					hung.Add(1)
					select {
					case <-ctx.Done():
						timedOut.Add(1)
					case <-released:
					}
				}
				return nil
			})
			hang.Store(c.fromTheStart)
			r := s.startReady(1)
			hang.Store(true)
			s.install(strings.Replace(mutatingWebhook, "IfNeeded", "Never", 1))

			s.setBundle(nil)
			await(t, "a repair", func() bool { return len(s.bundle()) == 1 })
			s.rotate()
			require.Positive(t, hung.Load())
			assert.Zero(t, timedOut.Load(), "all that waited for the request to time out")
			s.awaitStates(r, provider.TargetInjected, provider.TargetFailed)

			close(released)
			s.awaitStates(r, provider.TargetInjected, provider.TargetInjected)
			s.awaitHealthy(r)
		})
	}
}

func TestSlowReadOfARequiredTargetRestartsNoWait(t *testing.T) {
	s := parallelScene(t, quickly)
	var slowed atomic.Bool
	r := s.startReady(1)
	s.intercept(func(ctx context.Context, request testcluster.Request) *metav1.Status {
		if request.Verb == "get" && request.Resource == webhookResource && status(r).Phase == provider.PhasePromoted && !slowed.Swap(true) {
			select {
			case <-time.After(3 * time.Second):
			case <-ctx.Done():
			}
		}
		return nil
	})
	s.rotate()
	require.True(t, slowed.Load())
	assert.Empty(t, r.Errors())
}

// interceptEverything turns the scene's webhook into a fail-closed one on every
// object with the scene's label, and returns once the API server has noticed.
func (s *scene) interceptEverything() {
	s.t.Helper()
	all, label := []string{"*"}, map[string]string{"scene": s.ns}
	s.editWebhooks(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks[0].ObjectSelector = &metav1.LabelSelector{MatchLabels: label}
		c.Webhooks[0].Rules = []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
			Rule:       admissionv1.Rule{APIGroups: all, APIVersions: all, Resources: all},
		}}
	})
	probe := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.ns, Name: "probe", Labels: label}}
	await(s.t, "the webhook to block writes", func() bool {
		return apierrors.IsInternalError(s.cluster.Client.Create(s.t.Context(), probe.DeepCopy(), client.DryRunAll))
	})
}

// labelled gives the object of a manifest the scene's label.
func labelled(manifest string) string {
	return strings.Replace(manifest, "metadata: {", "metadata: {labels: {scene: %[1]s}, ", 1)
}

// The balancer, like a Service, sends no call to a replica that is not ready.
func TestOwnWebhookDoesNotDeadlockTheInstall(t *testing.T) {
	s := parallelScene(t, quickly)
	s.install(labelled(convertedWidgetCRD))
	s.install(labelled(apiService))
	s.serveAPIs()
	s.interceptEverything()
	s.options.Targets = append(s.options.Targets, s.crdTarget(), s.apiTarget())

	r := s.startUnlisted()
	s.awaitWarning(r, fmt.Sprintf("writes to %s wait for our own webhook configmaps.livecert.test", s.crdTarget()))
	s.awaitEvent(corev1.EventTypeWarning, "WebhookInterceptsTarget")
	s.enlist(r)
	s.awaitStates(r, provider.TargetInjected, provider.TargetInjected, provider.TargetInjected)
	s.awaitHealthy(r)
	assert.NotContains(t, fmt.Sprint(r.Snapshot().Warnings), "our own webhook")
}

func TestWarnsOfAWebhookThatBlocksTheFirstSecret(t *testing.T) {
	s := parallelScene(t, quickly)
	s.interceptEverything()
	s.options.Labels = map[string]string{"scene": s.ns}
	r := s.start()
	s.awaitWarning(r, "may intercept writes to secret "+s.ns+"/tls")
	assert.Empty(t, s.secret().UID)
}

func TestSharedRateLimiterDelaysNothing(t *testing.T) {
	s := parallelScene(t, quickly)
	var reports conformance.Reports
	s.options.Logger = reports.Logger()
	cfg := rest.CopyConfig(s.config)
	cfg.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(1.0/3600, 1)
	cfg.RateLimiter.Accept() // The controller's own traffic has used it up.

	p, err := rotator.New(cfg, s.options)
	require.NoError(t, err)
	conformance.Start(t, p)
	s.awaitHealthy(p)
	s.setBundle(nil)
	await(t, "a repair", func() bool { return len(s.bundle()) == 1 })
}
