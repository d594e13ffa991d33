package certmanager_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/bench/peers/internal/upstream"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/cachange"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
)

const (
	replicas  = 3
	callPause = 25 * time.Millisecond

	// These names are kubebuilder's.
	service     = "webhook-service"
	servingCert = "serving-cert"
	secretName  = "webhook-server-cert"

	injectAnnotation = "cert-manager.io/inject-ca-from"
)

// An operator is deployed twice on one Certificate, so that both deployments
// meet the same events at the same time.
type operator struct {
	t               *testing.T
	cluster         *testcluster.Cluster
	namespace       string
	guard, upstream *deployment
}

// A deployment has a fail-closed webhook of its own, with a handshake per admission.
type deployment struct {
	// admitted is the namespace whose ConfigMaps it admits.
	admitted *fixture.Namespace
	config   *admissionv1.ValidatingWebhookConfiguration
	fleet    *fleet.Fleet
	pods     []pod
	load     *fleet.Load
}

type pod struct {
	certs provider.CertificateProvider
	stop  func()
}

func newOperator(t *testing.T, cluster *testcluster.Cluster) *operator {
	namespace, err := cluster.Namespace(t.Context())
	require.NoError(t, err)
	require.NoError(t, cluster.LoopbackService(t.Context(), namespace, service))
	o := &operator{t: t, cluster: cluster, namespace: namespace}
	o.guard, o.upstream = o.newDeployment(), o.newDeployment()
	return o
}

func (o *operator) newDeployment() *deployment {
	d := &deployment{admitted: fixture.New(o.t, o.cluster, service)}
	d.fleet = d.admitted.Pods()
	d.config = d.admitted.NewWebhooks(d.fleet.Port(), nil)
	d.config.Webhooks[0].ClientConfig.Service.Namespace = o.namespace
	d.config.Annotations = map[string]string{injectAnnotation: o.namespace + "/" + servingCert}
	d.admitted.Create(d.config)
	return d
}

func (o *operator) host() string { return service + "." + o.namespace + ".svc" }

func (o *operator) deployments() []*deployment { return []*deployment{o.guard, o.upstream} }

// deploy starts the pods once the Certificate has been applied, and then the load.
func (o *operator) deploy() {
	for i := range replicas {
		// The README's recipe, with its defaults.
		stored, err := secret.New(o.cluster.Config, secret.Options{Namespace: o.namespace, Names: []string{secretName}})
		require.NoError(o.t, err)
		guarded, err := cabundle.Guard(o.cluster.Config, stored, cabundle.GuardOptions{Targets: []cabundle.Target{cabundle.ValidatingWebhook(o.guard.config.Name)}})
		require.NoError(o.t, err)
		o.addPod(o.guard, guarded)

		watcher, err := upstream.Open(cachange.Pod{Volume: o.mount(time.Duration(i+1) * time.Second)})
		require.NoError(o.t, err)
		o.addPod(o.upstream, watcher)
	}
	for _, d := range o.deployments() {
		d.load = d.admitted.StartLoad(1, callPause, d.admitted.Admit)
	}
}

// addPod returns once the pod is ready.
func (o *operator) addPod(d *deployment, certs provider.CertificateProvider) {
	d.pods = append(d.pods, pod{certs, d.admitted.StartPod(certs)})
}

// mount plays the kubelet, which brings each version of the Secret after a lag,
// and keeps the files while the Secret is missing.
func (o *operator) mount(lag time.Duration) *testfs.Volume {
	volume := testfs.NewVolume(o.t.TempDir())
	first := o.secret(secretName)
	require.NoError(o.t, volume.Write(first.Data))
	rig.Run(o.t, func(ctx context.Context) error {
		changes, err := o.cluster.Clientset.CoreV1().Secrets(o.namespace).Watch(ctx, metav1.SingleObject(first.ObjectMeta))
		if err != nil {
			return err
		}
		for change := range changes.ResultChan() {
			if stored, ok := change.Object.(*corev1.Secret); ok && change.Type != watch.Deleted {
				time.Sleep(lag)
				err = errors.Join(err, volume.Write(stored.Data))
			}
		}
		return err
	})
	return volume
}

// secret waits until the named Secret holds a pair.
func (o *operator) secret(name string) *corev1.Secret {
	var stored corev1.Secret
	rig.Await(o.t, func(ctx context.Context) error {
		if err := o.cluster.Client.Get(ctx, types.NamespacedName{Namespace: o.namespace, Name: name}, &stored); err != nil {
			return err
		}
		_, err := tls.X509KeyPair(stored.Data[corev1.TLSCertKey], stored.Data[corev1.TLSPrivateKeyKey])
		return err
	})
	return &stored
}

func (o *operator) leaf(name string) *x509.Certificate {
	data := o.secret(name).Data
	pair, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	require.NoError(o.t, err)
	return pair.Leaf
}

// reissued does cause, and returns the named Secret's certificate once that has changed.
func (o *operator) reissued(name string, cause func()) (next *x509.Certificate) {
	previous := o.leaf(name)
	cause()
	rig.Await(o.t, func(context.Context) error {
		if next = o.leaf(name); next.Equal(previous) {
			return errors.New("the Secret has the same certificate")
		}
		return nil
	})
	return next
}

// serves returns nil if every pod serves leaf, or what has replaced it in the Secret.
func (o *operator) serves(d *deployment, leaf *x509.Certificate) error {
	for i, p := range d.pods {
		if served := o.served(p); !served.Equal(leaf) && !served.Equal(o.leaf(secretName)) {
			return fmt.Errorf("pod %d serves a certificate from %s", i, served.NotBefore)
		}
	}
	return nil
}

func (o *operator) served(p pod) *x509.Certificate {
	cert, err := p.certs.GetCertificate(&tls.ClientHelloInfo{ServerName: o.host()})
	require.NoError(o.t, err)
	return cert.Leaf
}

// awaitInService returns once both deployments have passed admissions with leaf.
func (o *operator) awaitInService(leaf *x509.Certificate) {
	for _, d := range o.deployments() {
		rig.Await(o.t, func(context.Context) error { return o.serves(d, leaf) })
	}
	for _, d := range o.deployments() {
		goal := d.passed() + 10*replicas
		require.Eventually(o.t, func() bool { return d.passed() >= goal }, rig.Patience, callPause, "admissions do not pass")
	}
}

func (d *deployment) passed() int {
	calls, failures := d.load.Tally()
	return calls - len(failures)
}

// finish stops the load, and returns its count and the failures.
func (o *operator) finish(d *deployment) (string, []error) {
	d.load.Stop()
	handshakes := 0
	for _, count := range d.fleet.Handshakes() {
		handshakes += count
	}
	require.GreaterOrEqual(o.t, handshakes, d.passed(), "every admission needs a handshake of its own")
	calls, failures := d.load.Tally()
	return fmt.Sprintf("%d of %d", len(failures), calls), failures
}
