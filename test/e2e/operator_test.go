package e2e_test

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

const (
	replicas   = 3
	secretName = "webhook-tls"
)

// An operator is one installation of the example's manifests. A scenario may
// edit their objects before it calls install.
type operator struct {
	t *testing.T
	// name is that of its namespace and of its webhook configuration.
	name    string
	program string

	objects   []client.Object
	installed time.Time
}

func newName() string { return "livecert-e2e-" + strings.ToLower(rand.Text()[:6]) }

// readExample returns a file of the example, changed so that the installation
// with this name shares no object and no label with any other.
func readExample(t *testing.T, path, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(exampleDir, path))
	require.NoError(t, err)
	return strings.NewReplacer("example-operator", name, "check-owners", name, "example.invalid/operator:dev", image).Replace(string(text))
}

// newOperator reads operator.yaml and the other manifests, and creates only the namespaces.
func newOperator(t *testing.T, program string, manifests ...string) *operator {
	t.Helper()
	o := &operator{t: t, name: newName(), program: program}
	for _, manifest := range append([]string{"operator.yaml"}, manifests...) {
		for document := range strings.SplitSeq(readExample(t, "deploy/"+manifest, o.name), "\n---\n") {
			object, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(document), nil, nil)
			require.NoError(t, err, manifest)
			o.objects = append(o.objects, object.(client.Object))
		}
	}
	find[*appsv1.Deployment](o).Spec.Replicas = ptr.To[int32](replicas)
	o.container().Command = []string{"/" + program}

	optIn := find[*admissionv1.ValidatingWebhookConfiguration](o).Webhooks[0].NamespaceSelector.MatchLabels
	admitted := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.admittedNamespace(), Labels: optIn}}
	own := find[*corev1.Namespace](o)
	drop[*corev1.Namespace](o)
	o.create(own, admitted)
	return o
}

// find returns the operator's first object of a type.
func find[T client.Object](o *operator) T {
	index := slices.IndexFunc(o.objects, is[T])
	require.NotEqual(o.t, -1, index, "the manifests have no %T", *new(T))
	return o.objects[index].(T)
}

// drop leaves the objects of a type out of the install.
func drop[T client.Object](o *operator) { o.objects = slices.DeleteFunc(o.objects, is[T]) }

func is[T client.Object](object client.Object) bool {
	_, ok := object.(T)
	return ok
}

func (o *operator) host() string { return "webhook." + o.name + ".svc" }

// admittedNamespace is the only one whose requests go to the webhook.
func (o *operator) admittedNamespace() string { return o.name + "-demo" }

func (o *operator) container() *corev1.Container {
	return &find[*appsv1.Deployment](o).Spec.Template.Spec.Containers[0]
}

// mountSecret applies the example's patch for files.
func (o *operator) mountSecret() {
	o.t.Helper()
	deployment := find[*appsv1.Deployment](o)
	original, err := json.Marshal(deployment)
	require.NoError(o.t, err)
	patch, err := yaml.ToJSON([]byte(readExample(o.t, "deploy/patch-file.yaml", o.name)))
	require.NoError(o.t, err)
	patched, err := strategicpatch.StrategicMergePatch(original, patch, deployment)
	require.NoError(o.t, err)
	require.NoError(o.t, json.Unmarshal(patched, deployment))
}

// installAllButPods leaves only the Deployment for install to create.
func (o *operator) installAllButPods() {
	o.t.Helper()
	deployment := find[*appsv1.Deployment](o)
	drop[*appsv1.Deployment](o)
	o.create(o.objects...)
	o.objects = []client.Object{deployment}
}

// install creates the objects. Any args replace those of the manifests.
func (o *operator) install(args ...string) {
	o.t.Helper()
	if len(args) > 0 {
		o.container().Args = args
	}
	o.installed = time.Now()
	o.create(o.objects...)
	o.t.Cleanup(o.inspectPods)
}

// create also removes the objects when the test ends.
func (o *operator) create(objects ...client.Object) {
	o.t.Helper()
	o.t.Cleanup(func() { remove(o.t, objects...) })
	for _, object := range objects {
		require.NoError(o.t, cluster.Client.Create(ctx, object))
	}
}

// remove returns once the objects are gone. It works after an interrupt too.
func remove(t *testing.T, objects ...client.Object) {
	t.Helper()
	ctx := context.WithoutCancel(ctx)
	assert.NoError(t, poll(ctx, func() error {
		var remaining []error
		for _, object := range slices.Backward(objects) {
			err := cluster.Client.Delete(ctx, object)
			if !apierrors.IsNotFound(err) {
				remaining = append(remaining, fmt.Errorf("%T %s is still there", object, object.GetName()), err)
			}
		}
		return errors.Join(remaining...)
	}))
}

// issue stores a new certificate from ca, and returns it.
func (o *operator) issue(ca *testcerts.Cert) *x509.Certificate {
	o.t.Helper()
	leaf := ca.Leaf(o.host())
	o.store(ca, leaf)
	return leaf.X509
}

// store creates or replaces the Secret, as an outside issuer does.
func (o *operator) store(ca, leaf *testcerts.Cert) {
	o.t.Helper()
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: secretName},
		Type:       corev1.SecretTypeTLS,
		Data:       map[string][]byte{"tls.crt": leaf.CertPEM(), "tls.key": leaf.KeyPEM(), "ca.crt": ca.CertPEM()},
	}
	err := cluster.Client.Update(ctx, secret)
	if apierrors.IsNotFound(err) {
		err = cluster.Client.Create(ctx, secret)
	}
	require.NoError(o.t, err)
}

// stored returns the first certificate under a key of the Secret.
func (o *operator) stored(key string) *x509.Certificate {
	o.t.Helper()
	var secret corev1.Secret
	require.NoError(o.t, cluster.Client.Get(ctx, client.ObjectKey{Namespace: o.name, Name: secretName}, &secret))
	certs, err := certutil.ParseCertsPEM(secret.Data[key])
	require.NoError(o.t, err)
	return certs[0]
}

// bundle returns the CAs that the webhook configuration trusts.
func (o *operator) bundle() []*x509.Certificate {
	o.t.Helper()
	var config admissionv1.ValidatingWebhookConfiguration
	require.NoError(o.t, cluster.Client.Get(ctx, client.ObjectKey{Name: o.name}, &config))
	cas, err := certutil.ParseCertsPEM(config.Webhooks[0].ClientConfig.CABundle)
	require.NoError(o.t, err)
	return cas
}

// setBundle makes the installed webhook configuration trust only cas.
func (o *operator) setBundle(cas ...*testcerts.Cert) {
	o.t.Helper()
	value, err := json.Marshal(testcerts.Bundle(cas...))
	require.NoError(o.t, err)
	patch := fmt.Appendf(nil, `[{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": %s}]`, value)
	config := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: o.name}}
	require.NoError(o.t, cluster.Client.Patch(ctx, config, client.RawPatch(types.JSONPatchType, patch)))
}

// installWithFiles installs pods that mount a certificate from ca, which the bundle holds.
func (o *operator) installWithFiles(ca *testcerts.Cert, args ...string) {
	o.t.Helper()
	o.issue(ca)
	find[*admissionv1.ValidatingWebhookConfiguration](o).Webhooks[0].ClientConfig.CABundle = ca.CertPEM()
	o.install(args...)
}
