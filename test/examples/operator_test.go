package examples_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/test/internal/rig"
)

// operatorName is the manifests' name for the namespace and the webhook configuration.
const operatorName = "example-operator"

// An operator is the example, run as its Deployment says and with its
// ServiceAccount's token.
type operator struct {
	*process
	ns                                  rig.Namespace
	account                             *rest.Config
	container                           corev1.Container
	webhookPort                         int
	webhookAddr, metricsAddr, probeAddr string
}

// deploy applies the manifests, in a namespace of the test's own.
func deploy(t *testing.T, files ...string) *operator {
	t.Helper()
	o := &operator{ns: rig.NewNamespace(t, &suite)}
	cluster := o.ns.Cluster
	for _, file := range append([]string{"operator.yaml"}, files...) {
		manifests, err := os.ReadFile(examples + "operator/deploy/" + file)
		require.NoError(t, err)
		_, err = cluster.Apply(t.Context(), []byte(strings.ReplaceAll(string(manifests), operatorName, o.ns.Name)))
		require.NoError(t, err)
	}
	t.Cleanup(func() { require.NoError(t, cluster.Client.Delete(context.Background(), o.webhooks())) })

	var deployment appsv1.Deployment
	require.NoError(t, cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: o.ns.Name, Name: "operator"}, &deployment))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: o.ns.Name, Name: "pod"}, Spec: deployment.Spec.Template.Spec}
	require.NoError(t, cluster.Client.Create(t.Context(), pod, client.DryRunAll), "the pod must meet its namespace's security level")
	o.container = pod.Spec.Containers[0]
	var err error
	o.account, err = cluster.ServiceAccount(t.Context(), o.ns.Name, pod.Spec.ServiceAccountName)
	require.NoError(t, err)
	return o
}

func (o *operator) webhooks() *admissionregistrationv1.ValidatingWebhookConfiguration {
	return &admissionregistrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: o.ns.Name}}
}

func (o *operator) command(t *testing.T, extraArgs ...string) *exec.Cmd {
	t.Helper()
	kubeconfig, err := testcluster.WriteKubeconfig(o.account, t.TempDir())
	require.NoError(t, err)
	path := build(t, "operator")
	o.webhookPort, o.webhookAddr = rig.Port(t)
	_, o.metricsAddr = rig.Port(t)
	_, o.probeAddr = rig.Port(t)
	cmd := exec.Command(path, slices.Concat(o.container.Args, []string{
		"--kubeconfig", kubeconfig, "--webhook-host", "127.0.0.1", "--webhook-port", strconv.Itoa(o.webhookPort),
		"--metrics-bind-address", o.metricsAddr, "--health-probe-bind-address", o.probeAddr,
	}, extraArgs)...)
	for _, env := range o.container.Env {
		require.Equal(t, "metadata.namespace", env.ValueFrom.FieldRef.FieldPath)
		cmd.Env = append(cmd.Env, env.Name+"="+o.ns.Name)
	}
	return cmd
}

func (o *operator) start(t *testing.T, extraArgs ...string) {
	t.Helper()
	o.process = launch(t, o.command(t, extraArgs...))
	rig.Await(t, rig.Probe(o.probeAddr, o.container.LivenessProbe.HTTPGet.Path))
}

func (o *operator) ready() error {
	return rig.Probe(o.probeAddr, o.container.ReadinessProbe.HTTPGet.Path)()
}

// route stands in for the cluster's network, and opts the namespace in.
func (o *operator) route(t *testing.T) {
	t.Helper()
	require.NoError(t, o.ns.Cluster.LoopbackService(t.Context(), o.ns.Name, "webhook"))
	o.patchClientConfig(t, "service/port", strconv.Itoa(o.webhookPort))
	require.NoError(t, o.ns.Cluster.Client.Patch(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.ns.Name}},
		client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"example.com/check-owners":"true"}}}`))))
}

func (o *operator) patchClientConfig(t *testing.T, field, jsonValue string) {
	t.Helper()
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/webhooks/0/clientConfig/%s","value":%s}]`, field, jsonValue)
	require.NoError(t, o.ns.Cluster.Client.Patch(t.Context(), o.webhooks(), client.RawPatch(types.JSONPatchType, patch)))
}

func (o *operator) awaitAdmission(t *testing.T) {
	t.Helper()
	rig.Await(t, func() error {
		return o.ns.Cluster.AdmitWithWarning(t.Context(), o.ns.Name, "please add an owner label")
	})
}

// follows checks that each certificate given to publish is served and trusted.
// Each has a CA of its own, since a new bundle makes the API server reconnect.
func (o *operator) follows(t *testing.T, publish func(*testcerts.Cert)) {
	t.Helper()
	require.Error(t, o.ready(), "there is no certificate yet")
	o.route(t)
	for range 2 {
		ca := testcerts.NewCA("ca")
		leaf := ca.Leaf("webhook." + o.ns.Name + ".svc")
		o.patchClientConfig(t, "caBundle", strconv.Quote(base64.StdEncoding.EncodeToString(ca.CertPEM())))
		publish(leaf)
		rig.AwaitServed(t, o.webhookAddr, ca, leaf)
		rig.AwaitServed(t, o.metricsAddr, ca, leaf)
		rig.Await(t, o.ready)
		o.awaitAdmission(t)
	}
	require.Contains(t, o.output(), "Updated current TLS certificate")
}

func TestOperatorWithASecret(t *testing.T) {
	o := deploy(t, "rbac-secret.yaml")
	o.start(t, "--cert-source=secret")
	o.follows(t, func(leaf *testcerts.Cert) { o.ns.Put(t, "webhook-tls", rig.Pair(leaf)) })

	page, err := rig.Get("https://"+o.metricsAddr+"/metrics", &tls.Config{InsecureSkipVerify: true})
	require.NoError(t, err)
	require.Contains(t, page, `livecert_watch_healthy{provider="default"} 1`)

	account, err := client.New(o.account, client.Options{})
	require.NoError(t, err)
	require.ErrorContains(t, account.List(t.Context(), &corev1.SecretList{}, client.InNamespace(o.ns.Name)), "forbidden")
}

func TestOperatorWithTheRotator(t *testing.T) {
	o := deploy(t, "rbac-rotator.yaml")
	o.start(t)
	rig.Await(t, o.ready)
	o.route(t)
	o.awaitAdmission(t)

	// A deletion needs every verb: it is restored, and then a new CA is promoted.
	o.ns.Delete(t, "webhook-tls")
	rig.AwaitTrue(t, "a promotion, as an Event", func() bool {
		var events corev1.EventList
		require.NoError(t, o.ns.Cluster.Client.List(t.Context(), &events, client.InNamespace(o.ns.Name)))
		return slices.ContainsFunc(events.Items, func(event corev1.Event) bool { return event.Reason == "CAPromoted" })
	})
	o.awaitAdmission(t)

	account, err := client.New(o.account, client.Options{})
	require.NoError(t, err)
	require.ErrorContains(t, account.List(t.Context(), &corev1.SecretList{}, client.InNamespace(o.ns.Name)), "forbidden")
	require.ErrorContains(t, account.List(t.Context(), &admissionregistrationv1.ValidatingWebhookConfigurationList{}), "forbidden")
}

func TestOperatorWithFiles(t *testing.T) {
	o, dir := deploy(t), t.TempDir()
	o.start(t, "--cert-source=file", "--cert-dir", dir)
	o.follows(t, func(leaf *testcerts.Cert) { writePair(t, dir, "tls", leaf) })
}

func TestOperatorWithoutItsRBACSaysSo(t *testing.T) {
	o := deploy(t)
	o.start(t, "--cert-source=secret")
	rig.AwaitError(t, "list secret "+o.ns.Name+"/webhook-tls: denied", rig.Probe(o.probeAddr, "/readyz/livecert-default"))
}

func TestOperatorRefusesAnUnknownSource(t *testing.T) {
	out, err := deploy(t).command(t, "--cert-source=vault").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "--cert-source is")
}
