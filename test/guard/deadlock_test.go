package guard_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

// newFleet returns the pods behind the scene's Service. Only ready ones get calls.
func (s *scene) newFleet() *fleet.Fleet { return s.Pods() }

// interceptTarget adds a ConfigMap to the targets, and has every write to it depend on pods.
func (s *scene) interceptTarget(pods *fleet.Fleet) *corev1.ConfigMap {
	trust := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: "trust"}}
	require.NoError(s.t, s.Cluster.Client.Create(s.t.Context(), trust))
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks = s.NewWebhooks(pods.Port(), nil).Webhooks
		c.Webhooks[0].Rules[0].Operations = []admissionv1.OperationType{admissionv1.OperationAll}
	})
	rig.AwaitError(s.t, "failed calling webhook", func() error { return s.Cluster.Admit(s.t.Context(), s.Name) })
	s.opts.Targets = append(s.opts.Targets, cabundle.ConfigMap(s.Name, "trust", "ca.crt"))
	return trust
}

func TestInjectIsNotBlockedByOurOwnWebhook(t *testing.T) {
	s := injectScene(t)
	pods := s.newFleet()
	trust := s.interceptTarget(pods)
	_, files := s.issue("a")
	_, err := pods.Add(s.start(files), nil)
	require.NoError(t, err)
	s.awaitNames("a", func() []byte {
		require.NoError(t, s.Cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(trust), trust))
		return []byte(trust.Data["ca.crt"])
	})
}

func TestAnotherInjectorIsNotBlockedByOurOwnWebhook(t *testing.T) {
	s := newScene(t)
	pods := s.newFleet()
	trust := s.interceptTarget(pods)
	ca, files := s.issue("a")
	r := s.start(files)
	_, err := pods.Add(r, nil)
	require.NoError(t, err)

	s.setBundle(ca.CertPEM())
	rig.AwaitReason(t, r, provider.ReasonWebhookInterceptsTarget)
	trust.Data = map[string]string{"ca.crt": string(ca.CertPEM())}
	rig.Await(t, func() error { return s.Cluster.Client.Update(t.Context(), trust) })
	r.awaitQuiet()
}

func TestFieldBehindOurOwnConversionWebhook(t *testing.T) {
	s := injectScene(t)
	pods := s.newFleet()
	field := s.installGateway(rig.GatewayCRD{Converter: "webhook", Port: pods.Port()})
	s.opts.Targets = []cabundle.Target{cabundle.CRDConversion(s.GatewayCRDName()), field("spec", "caBundle")}
	_, files := s.issue("a")
	r := s.start(files)
	rig.AwaitReason(t, r, provider.ReasonWebhookInterceptsTarget)

	_, err := pods.Add(r, map[string]http.Handler{"/convert": http.HandlerFunc(rig.Convert)})
	require.NoError(t, err)
	rig.AwaitTrue(t, "both targets to accept", func() bool {
		verdicts := r.Snapshot().Verdicts
		return len(verdicts) == 2 && verdicts[0].Accepts && verdicts[1].Accepts
	})
}

func TestBundleThatNobodyFillsNamesTheWaysOut(t *testing.T) {
	const waysOut = "set Inject, or run the job without waiting for the pods"
	s := newScene(t)
	_, files := s.issue("a")
	r := s.start(files)
	rig.AwaitError(t, waysOut, r.ready)

	other, _ := s.issue("b")
	s.setBundle(other.CertPEM())
	assert.NotContains(t, rig.CatchError(t, "CN=b", r.ready).Error(), waysOut)
}
