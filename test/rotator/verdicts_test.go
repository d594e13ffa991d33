package rotator_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/kube/podnamespace/podnamespacetest"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func (s *scene) awaitVerdict(p provider.CertificateProvider, accepts bool) {
	s.t.Helper()
	want := []provider.Verdict{{Target: "ValidatingWebhookConfiguration/" + s.ns, Accepts: accepts}}
	await(s.t, "the verdict", func() bool { return slices.Equal(p.Snapshot().Verdicts, want) })
}

func TestNotReadyWhileAnotherInjectorOverwritesTheBundle(t *testing.T) {
	s := parallelScene(t)
	rival := testcerts.NewCA("rival")
	s.setBundle(rival.CertPEM())
	r := s.start()
	for range 5 {
		notOursAt := time.Now()
		awaitEvery(t, 20*time.Millisecond, "an injection", func() bool {
			asked := time.Now()
			injected := len(s.bundle()) > 1
			if !injected {
				notOursAt = asked
			}
			return injected
		})
		s.setBundle(rival.CertPEM())
		if r.Ready(nil) == nil {
			require.Greater(t, time.Since(notOursAt), trust.Moment/2, "it became ready on a glimpse")
			t.Skip("this machine is too busy to overwrite the bundle in time")
		}
	}
	s.awaitReady(r)
	s.admit()
	s.requireNoFailure(1)
}

func TestTargetThatWouldRefuseIsNamed(t *testing.T) {
	s := parallelScene(t)
	r := s.startReady(1)
	s.awaitVerdict(r, true)

	s.refuseWrites(webhookResource, "", forbidden("not today"))
	s.setBundle(testcerts.NewCA("rival").CertPEM())
	s.awaitVerdict(r, false)
	s.awaitWarning(r, `entry "configmaps.livecert.test" of ValidatingWebhookConfiguration/`+s.ns+" would refuse")
	s.awaitWarning(r, "add the signer's CA to the bundle")
	s.awaitEvent(corev1.EventTypeWarning, "TargetRefuses")
	require.NoError(t, r.Ready(nil))

	s.intercept(nil)
	s.awaitVerdict(r, true)
	s.awaitNoWarning(r)
}

// It is not parallel, because it sets the environment.
func TestOneCertificateForSeveralServicesOfThePodsNamespace(t *testing.T) {
	s := newScene(t)
	podnamespacetest.InPod(t, s.ns)
	s.options.Secret.Namespace = ""
	s.editWebhooks(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks = append(c.Webhooks, entryFor(c, "second.livecert.test", "second"))
	})
	require.NoError(t, s.cluster.LoopbackService(t.Context(), s.ns, "second"))
	forgetful := s.start()
	s.awaitWarning(forgetful, `entry "second.livecert.test"`)

	s.options.Services = []types.NamespacedName{{Name: "second"}, {Namespace: "elsewhere", Name: "third"}}
	r := s.startReady(1)
	s.awaitNoWarning(forgetful)
	s.admit()
	s.requireNoFailure(1)
	require.NoError(t, leaf(r).VerifyHostname("third.elsewhere.svc"))
	assert.Equal(t, s.ns+"/"+secretName, status(r).Secret)
}
