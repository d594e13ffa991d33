package target_test

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/livecert/livecert/internal/kube/podnamespace/podnamespacetest"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func parse(t *testing.T, spec target.Spec, manifest string) *target.Object {
	t.Helper()
	u := &unstructured.Unstructured{}
	require.NoError(t, yaml.Unmarshal([]byte(manifest), &u.Object))
	return spec.Parse(u)
}

func named(kind target.Kind) target.Spec { return target.Named(kind, "x") }

func TestParseFindsHostAndBundle(t *testing.T) {
	ca := testcerts.NewCA("root")
	bundle := "caBundle: " + base64.StdEncoding.EncodeToString(ca.CertPEM())
	const service = "service: {namespace: shop, name: hook}, "
	conversion := func(client string) string {
		return "spec: {conversion: {strategy: Webhook, webhook: {clientConfig: {" + client + bundle + "}}}}"
	}
	for _, c := range []struct {
		spec           target.Spec
		manifest, host string
	}{
		{named(target.ValidatingWebhook), "webhooks: [{clientConfig: {" + service + bundle + "}}]", "hook.shop.svc"},
		{named(target.MutatingWebhook), `webhooks: [{reinvocationPolicy: Never, clientConfig: {url: "https://[::1]:9443/x", ` + bundle + "}}]", "::1"},
		{named(target.CRD), conversion(service), "hook.shop.svc"},
		{named(target.CRD), conversion(`url: "https://convert.test/x", `), "convert.test"},
		{named(target.APIService), "spec: {" + service + bundle + "}", "hook.shop.svc"},
		{named(target.Provider), `spec: {url: "https://hook.shop:8090", ` + bundle + "}", "hook.shop"},
		{target.ConfigMapKey("shop", "x", "ca.crt"), fmt.Sprintf("data: {ca.crt: %q}", ca.CertPEM()), ""},
	} {
		t.Run(c.spec.String(), func(t *testing.T) {
			object := parse(t, c.spec, c.manifest)
			require.NoError(t, object.Unusable)
			require.Len(t, object.Bundles, 1)
			assert.Equal(t, c.host, object.Bundles[0].Host)
			assert.Equal(t, []*x509.Certificate{ca.X509}, object.Bundles[0].Trusted)
		})
	}
}

func TestParseSaysWhyThereIsNoPlace(t *testing.T) {
	for want, c := range map[string]struct {
		spec     target.Spec
		manifest string
	}{
		"no webhook entries":    {named(target.ValidatingWebhook), "webhooks: []"},
		"cannot be read":        {named(target.ValidatingWebhook), "webhooks: 3"},
		"no conversion webhook": {named(target.CRD), "spec: {conversion: {strategy: None}}"},
		"insecureSkipTLSVerify": {named(target.APIService), "spec: {insecureSkipTLSVerify: true, service: {name: hook}}"},
		"served locally":        {named(target.APIService), "spec: {}"},
		"is in binaryData":      {target.ConfigMapKey("shop", "x", "ca"), "binaryData: {ca: Cg==}"},
	} {
		bundles, err := parse(t, c.spec, c.manifest).Chosen()
		require.ErrorContains(t, err, want)
		assert.Empty(t, bundles, want)
	}
}

func TestProviderPlaceholderIsAnEmptyBundle(t *testing.T) {
	object := parse(t, named(target.Provider), "spec: {caBundle: <fill me in>}")
	require.Len(t, object.Bundles, 1)
	assert.Empty(t, object.Bundles[0].Data)
}

func TestTrustedIsWhatTheAPIServerReads(t *testing.T) {
	hidden, plain := testcerts.NewCA("after a byte order mark"), testcerts.NewCA("plain")
	data := slices.Concat([]byte("\xef\xbb\xbf"), hidden.CertPEM(), plain.CertPEM())
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(data)
	require.True(t, pool.Equal(testcerts.Pool(plain)))

	b := target.NewBundle("", "", data)
	assert.Equal(t, []*x509.Certificate{plain.X509}, b.Trusted)
	assert.Equal(t, []*x509.Certificate{hidden.X509, plain.X509}, b.Recovered)
}

func TestMayIntercept(t *testing.T) {
	rule := func(operation, group, resource, scope string) string {
		return fmt.Sprintf("rules: [{operations: [%q], apiGroups: [%q], apiVersions: [v1], resources: [%q], scope: %q}]", operation, group, resource, scope)
	}
	onSecrets := rule("UPDATE", "", "secrets", "*")
	const (
		notOurNamespace = ", namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [shop]}]}"
		onlyGuarded     = ", namespaceSelector: {matchLabels: {guarded: all}}"
	)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Labels: map[string]string{"app": "shop"}}}
	for name, c := range map[string]struct {
		entry           string
		namespaceLabels map[string]string
		want            bool
	}{
		"updates of Secrets":        {onSecrets, nil, true},
		"everything":                {rule("*", "*", "*", "*"), nil, true},
		"only deletions":            {rule("DELETE", "", "secrets", "*"), nil, false},
		"another group":             {rule("*", "apps", "*", "*"), nil, false},
		"another resource":          {rule("*", "", "pods", "*"), nil, false},
		"only cluster scope":        {rule("*", "*", "*", "Cluster"), nil, false},
		"failing open":              {onSecrets + ", failurePolicy: Ignore", nil, false},
		"our labels":                {onSecrets + ", objectSelector: {matchLabels: {app: shop}}", nil, true},
		"other labels":              {onSecrets + ", objectSelector: {matchLabels: {app: other}}", nil, false},
		"namespace excluded":        {onSecrets + notOurNamespace, nil, false},
		"namespace labels unknown":  {onSecrets + onlyGuarded, nil, true},
		"namespace lacks the label": {onSecrets + onlyGuarded, map[string]string{"a": "b"}, false},
		"namespace has the label":   {onSecrets + onlyGuarded, map[string]string{"guarded": "all"}, true},
	} {
		b := parse(t, named(target.MutatingWebhook), "webhooks: [{"+c.entry+"}]").Bundles[0]
		assert.Equal(t, c.want, b.MayIntercept(secret, c.namespaceLabels), name)
	}
}

func TestParseFindsTheServer(t *testing.T) {
	bundles := parse(t, named(target.ValidatingWebhook), `webhooks:
- {failurePolicy: Ignore, clientConfig: {service: {namespace: shop, name: hook}}}
- {clientConfig: {url: "https://hook.test/x"}}`).Bundles
	assert.Equal(t, &target.Service{Namespace: "shop", Name: "hook", Port: 443}, bundles[0].Service)
	assert.Equal(t, []bool{true, false}, []bool{bundles[0].FailOpen, bundles[1].FailOpen})
	assert.Equal(t, "https://hook.test/x", bundles[1].URL)

	bundles = parse(t, named(target.APIService), "spec: {service: {namespace: shop, name: api, port: 8443}}").Bundles
	assert.Equal(t, &target.Service{Namespace: "shop", Name: "api", Port: 8443}, bundles[0].Service)
}

func TestFieldPathMustFitTheObject(t *testing.T) {
	const manifest = "spec: {port: 1, none: [], backends: [{tls: [{ca: Cg==}, {}]}, {}]}"
	at := func(path string) *target.Object {
		return parse(t, target.Field(target.ConfigMap.Resource(), "", "x", strings.Fields(path)), manifest)
	}
	for path, want := range map[string]string{
		"spec port":        "spec.port is not a string",
		"spec backends ca": `spec.backends has no fields (for a list, put "*" after it`,
		"spec * ca":        "spec is not a list",
		"spec none * ca":   "none in the list spec.none",
		"spec absent * ca": "none in the list spec.absent",
	} {
		require.ErrorContains(t, at(path).Unusable, want)
	}
	bundles := at("spec backends * tls * ca").Bundles
	require.Len(t, bundles, 2)
	assert.Equal(t, "\n", string(bundles[0].Data))
	assert.Equal(t, "spec.backends.0.tls.1.ca", bundles[1].Name)
}

func TestConfigMapDefaultsToThePodsNamespace(t *testing.T) {
	podnamespacetest.InPod(t, "shop")
	specs, err := target.Append(nil, target.ConfigMapKey("", "trust", "ca.crt"))
	require.NoError(t, err)
	_, err = target.Append(specs, target.ConfigMapKey("shop", "trust", "ca.crt"))
	require.EqualError(t, err, "ConfigMap/shop/trust/ca.crt is listed twice")
}

func TestThePackageImportsNoClient(t *testing.T) {
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(imports), "k8s.io/apimachinery")
	assert.NotContains(t, string(imports), "k8s.io/client-go")
}
