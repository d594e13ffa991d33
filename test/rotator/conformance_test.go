package rotator_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// The suite brings its own certificates. A rotator serves those while it takes
// over a Secret with no CA key, and reports damage only if it cannot repair it.
// So the subject is held in that phase, and its writes are refused.
func TestConformance(t *testing.T) {
	suite.Cluster(t)
	conformance.Run(t, conformance.Harness{
		OnePair:      true,
		SelfRenewing: true,
		New: func(t *testing.T, _ int) conformance.Subject {
			k := newKeyless(t)
			return conformance.Subject{Write: k.write, Delete: k.delete, Open: k.open, Overflow: k.overflow, CloseWatch: k.closeWatch}
		},
	})
}

type keyless struct {
	t       *testing.T
	cluster *testcluster.Cluster
	proxy   *testcluster.Proxy
	options rotator.Options
	// adopted is the Secret as a rotator left it after taking it over.
	adopted *corev1.Secret
}

func newKeyless(t *testing.T) *keyless {
	t.Helper()
	k := &keyless{t: t, cluster: suite.Cluster(t)}
	ns, err := k.cluster.Namespace(t.Context())
	require.NoError(t, err)
	k.proxy, err = testcluster.NewProxy(k.cluster.Config)
	require.NoError(t, err)
	t.Cleanup(k.proxy.Close)
	k.proxy.Reject(forbidden("read only"), "create", "update")
	k.options = rotator.Options{
		Secret:   types.NamespacedName{Namespace: ns, Name: secretName},
		DNSNames: []string{"hook.example.test"},
		Targets:  []cabundle.Target{cabundle.ValidatingWebhook(ns).Optional()}, // Having none is a warning.
		Settle:   time.Millisecond,
	}
	return k
}

func (k *keyless) write(_ int, pair conformance.Pair) error {
	if k.adopted == nil {
		k.adopt(pair)
		return nil
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: k.adopted.Namespace, Name: secretName}, Data: k.adopted.DeepCopy().Data}
	secret.Data["tls.crt"], secret.Data["tls.key"] = pair.Cert, pair.Key
	err := k.cluster.Client.Update(context.Background(), secret)
	if apierrors.IsNotFound(err) {
		return k.cluster.Client.Create(context.Background(), secret)
	}
	return err
}

func (k *keyless) adopt(pair conformance.Pair) {
	k.adopted = &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: k.options.Secret.Namespace, Name: secretName},
		Data:       map[string][]byte{"tls.crt": pair.Cert, "tls.key": pair.Key},
	}
	require.NoError(k.t, k.cluster.Client.Create(k.t.Context(), k.adopted))
	opts := k.options
	opts.Logger = new(conformance.Reports).Logger()
	first, err := rotator.New(k.cluster.Config, opts)
	require.NoError(k.t, err)
	defer conformance.Start(k.t, first)()
	await(k.t, "the take-over", func() bool { return status(first).Phase == provider.PhaseStaged })
	require.NoError(k.t, k.cluster.Client.Get(k.t.Context(), k.options.Secret, k.adopted))
}

func (k *keyless) delete(int) error { return k.cluster.Client.Delete(context.Background(), k.adopted) }

func (k *keyless) open(hooks conformance.Hooks) (provider.CertificateProvider, error) {
	cfg, opts := rest.CopyConfig(k.proxy.Config), k.options
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if strings.HasSuffix(r.URL.Path, "/secrets/"+secretName) {
				hooks.AfterRead()
			}
			return response, err
		})
	})
	opts.Logger, opts.OnError = hooks.Logger, hooks.OnError
	return rotator.New(cfg, opts)
}

func (k *keyless) overflow(unseen func()) {
	k.breakWatch(unseen, metav1.Status{Code: http.StatusGone, Reason: metav1.StatusReasonExpired, Message: "too old"})
}

func (k *keyless) closeWatch(unseen func()) {
	k.breakWatch(unseen, metav1.Status{Code: http.StatusInternalServerError, Reason: metav1.StatusReasonInternalError, Message: "broken"})
}

func (k *keyless) breakWatch(unseen func(), status metav1.Status) {
	await(k.t, "the watch", func() bool { return k.proxy.Watches() > 1 })
	k.proxy.HoldEvents()
	unseen()
	require.NoError(k.t, k.proxy.FailWatches(status))
	k.proxy.ReleaseEvents()
}
