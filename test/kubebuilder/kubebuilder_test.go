// Package kubebuilder_test follows docs/kubebuilder.md and the output of livecert
// setup on a project made by the real kubebuilder, and deploys it. make
// test-kubebuilder fetches the tools and runs it.
package kubebuilder_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/test/internal/rig"
)

const (
	namespace  = "shop-system"
	service    = "shop-webhook-service"
	secretName = "webhook-server-cert"
)

func TestRecipes(t *testing.T) {
	if os.Getenv("LIVECERT_KUBEBUILDER") == "" {
		t.Skip("make test-kubebuilder runs this")
	}
	ctrllog.SetLogger(logr.Discard()) // envtest prints a stack trace without one.
	original, command := scaffold(t), buildCommand(t)
	rendered := original.manifests(t)
	for _, recipe := range []struct {
		name, setup string
		test        func(*testing.T, *deployment)
	}{
		{"files", "", testFiles},
		{"guard", "--mode guard --rbac markers", testGuard},
		{"inject", "--mode inject", testInject},
		{"rotator", "--mode rotator", testRotator},
		{"rotator with markers", "--mode rotator --rbac markers", testRotator},
	} {
		t.Run(recipe.name, func(t *testing.T) {
			p := original.clone(t)
			if recipe.setup == "" {
				p.followFilesRecipe(t)
			} else {
				p.followSetup(t, command.run(t, rendered, "setup -f - "+recipe.setup))
			}
			// The scaffold's own tests do not run main, so once is enough.
			d := deploy(t, p.build(t, recipe.name == "rotator"), p.manifests(t))
			d.command = command
			if recipe.setup != "" {
				assert.Equal(t, strings.Contains(recipe.setup, "rotator"), len(d.pod.Volumes) == 0, "only the rotator needs the volume gone")
				again := command.run(t, d.manifests, "setup -f - --secret "+secretName+" "+recipe.setup)
				assert.NotContains(t, again, "- Remove", "something that must go is still there")
			}

			stop := d.start(t, "ENABLE_WEBHOOKS=false")
			rig.Await(t, d.ready)
			stop()
			recipe.test(t, d)
			assert.NotContains(t, d.log(), "forbidden")
		})
	}
}

func testFiles(t *testing.T, d *deployment) {
	mount := func(cert *testcerts.Cert) {
		for name, content := range rig.Pair(cert) {
			require.NoError(t, os.WriteFile(filepath.Join(d.dir, name), content, 0o600))
		}
	}
	first, renewed := issue(), issue()
	d.inject(t, first, renewed)
	mount(first)
	d.startAndOrder(t)
	mount(renewed)
	d.awaitServed(t, renewed)
}

func testGuard(t *testing.T, d *deployment) {
	first, renewed := issue(), issue()
	d.store(t, first)
	d.inject(t, first)
	d.startAndOrder(t)

	d.store(t, renewed)
	rig.AwaitTrue(t, "the renewal is held back", func() bool { return strings.Contains(d.log(), "is held back") })
	require.NoError(t, d.serves(first))
	d.inject(t, first, renewed)
	d.awaitServed(t, renewed)
}

func testInject(t *testing.T, d *deployment) {
	require.NotContains(t, d.manifests, "inject-ca-from")
	require.Contains(t, d.manifests, "- "+service+"."+namespace+".svc\n", "the Certificate keeps its names")
	first, renewed := issue(), issue()
	d.store(t, first)
	d.startAndOrder(t)
	d.store(t, renewed)
	d.awaitServed(t, renewed)
}

func testRotator(t *testing.T, d *deployment) {
	require.NotContains(t, d.manifests, "cert-manager")
	d.startAndOrder(t)
	kubeconfig, err := testcluster.WriteKubeconfig(d.cluster.Config, t.TempDir())
	require.NoError(t, err)
	where := []string{secretName, "-n", namespace, "--kubeconfig", kubeconfig}
	require.Contains(t, d.command.run(t, "", "rotate --emergency --wait --timeout 5m", where...), "objects found: 3")
	require.Contains(t, d.command.run(t, "", "status", where...), "CAPromoted")
	require.NoError(t, d.order(t.Context()))
}

func (d *deployment) store(t *testing.T, cert *testcerts.Cert) {
	t.Helper()
	rig.Namespace{Name: namespace, Cluster: d.cluster}.Put(t, secretName, rig.Pair(cert))
}

// issue stands in for cert-manager with the scaffold's self-signed issuer.
func issue() *testcerts.Cert {
	return testcerts.SelfSigned(testcerts.Spec{Hosts: []string{service + "." + namespace + ".svc"}})
}

// A deployment is the project's manifests on a cluster of their own. The test
// stands in for the kubelet and for cert-manager.
type deployment struct {
	cluster                *testcluster.Cluster
	command                program
	binary, manifests, dir string
	pod                    corev1.PodSpec
	port                   int
	address, probeAddress  string
}

var serviceReference = regexp.MustCompile(`(?m)^( +)service:\n`)

func deploy(t *testing.T, binary, manifests string) *deployment {
	t.Helper()
	cluster, err := testcluster.Start()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	d := &deployment{cluster: cluster, binary: binary, manifests: manifests, dir: t.TempDir()}
	d.port, d.address = rig.Port(t)
	_, d.probeAddress = rig.Port(t)
	d.inject(t)
	require.NoError(t, cluster.LoopbackService(t.Context(), namespace, service))
	var object appsv1.Deployment
	require.NoError(t, cluster.Client.Get(t.Context(), types.NamespacedName{Namespace: namespace, Name: "shop-controller-manager"}, &object))
	d.pod = object.Spec.Template.Spec
	return d
}

// inject applies the manifests, with cas in every bundle.
func (d *deployment) inject(t *testing.T, cas ...*testcerts.Cert) {
	t.Helper()
	reference := fmt.Sprintf("$0$1  port: %d\n", d.port)
	if len(cas) > 0 {
		reference = "${1}caBundle: " + base64.StdEncoding.EncodeToString(testcerts.Bundle(cas...)) + "\n" + reference
	}
	documents := slices.DeleteFunc(strings.Split(serviceReference.ReplaceAllString(d.manifests, reference), "\n---\n"), func(document string) bool {
		return strings.HasPrefix(document, "apiVersion: cert-manager.io/") || strings.Contains(document, "\nkind: Service\n")
	})
	_, err := d.cluster.Apply(t.Context(), []byte(strings.Join(documents, "\n---\n")))
	require.NoError(t, err)
}

// start runs the manager with its Deployment's arguments and its ServiceAccount's rights.
func (d *deployment) start(t *testing.T, env string) (stop func()) {
	t.Helper()
	account, err := d.cluster.ServiceAccount(t.Context(), namespace, d.pod.ServiceAccountName)
	require.NoError(t, err)
	kubeconfig, err := testcluster.WriteKubeconfig(account, d.dir)
	require.NoError(t, err)
	log, err := os.Create(filepath.Join(d.dir, "log"))
	require.NoError(t, err)
	cmd := exec.Command(d.binary, slices.Concat(d.pod.Containers[0].Args, []string{
		"--kubeconfig=" + kubeconfig, "--leader-elect=false", "--metrics-bind-address=0", "--health-probe-bind-address=" + d.probeAddress,
		"--webhook-cert-path=" + d.dir, fmt.Sprint("--webhook-port=", d.port),
	})...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{env}, log, log
	require.NoError(t, cmd.Start())
	stop = sync.OnceFunc(func() {
		defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Process.Signal(os.Interrupt) // Wait tells if it has died.
		if err := errors.Join(cmd.Wait(), log.Close()); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Log(d.log())
		}
	})
	t.Cleanup(stop)
	return stop
}

func (d *deployment) log() string {
	text, _ := os.ReadFile(filepath.Join(d.dir, "log"))
	return string(text)
}

func (d *deployment) ready() error { return rig.Probe(d.probeAddress, "/readyz")() }

func (d *deployment) startAndOrder(t *testing.T) {
	t.Helper()
	d.start(t, "POD_NAMESPACE="+namespace)
	rig.Await(t, d.ready)
	require.NoError(t, rig.Probe(d.probeAddress, "/readyz/livecert-default")())
	rig.Await(t, func() error { return d.order(t.Context()) })
	for _, called := range []string{"ConvertTo", "Defaulting for Order", "Validation for Order upon creation"} {
		require.Contains(t, d.log(), called)
	}
}

// order needs all three webhooks, since it is not in the version that is stored.
func (d *deployment) order(ctx context.Context) error {
	return d.cluster.Client.Create(ctx, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "shop.example.com/v2", "kind": "Order", "spec": map[string]any{},
		"metadata": map[string]any{"namespace": namespace, "generateName": "order-"},
	}})
}

func (d *deployment) serves(cert *testcerts.Cert) error {
	conn, err := tls.Dial("tcp", d.address, &tls.Config{ServerName: cert.X509.DNSNames[0], RootCAs: testcerts.Pool(cert)})
	if err != nil {
		return err
	}
	return conn.Close()
}

func (d *deployment) awaitServed(t *testing.T, cert *testcerts.Cert) {
	t.Helper()
	rig.Await(t, func() error { return d.serves(cert) })
	require.NoError(t, d.order(t.Context()))
}
