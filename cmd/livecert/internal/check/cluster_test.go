package check

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

// The tests that check the whole cluster are not parallel.

func fromManual(t *testing.T, language string) string {
	t.Helper()
	page, err := os.ReadFile("../../../../docs/check.md")
	require.NoError(t, err)
	return string(regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(page)[1])
}

func (s *scene) createYAML(format string, args ...any) {
	s.t.Helper()
	object := &unstructured.Unstructured{}
	require.NoError(s.t, yaml.Unmarshal(fmt.Appendf(nil, format, args...), &object.Object))
	s.create(object)
}

// installOtherKinds returns the objects' names.
func (s *scene) installOtherKinds(bundle []byte) []string {
	server := fmt.Sprintf("service: {namespace: %s, name: hooks}, caBundle: %s", s.namespace, base64.StdEncoding.EncodeToString(bundle))
	group := s.namespace + ".example.com"
	s.createYAML(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: %s}
webhooks:
- name: a.example.com
  clientConfig: &c {%s}
  rules: &r [{operations: [CREATE], apiGroups: [example.com], apiVersions: [v1], resources: [orders]}]
  sideEffects: None
  admissionReviewVersions: [v1]
  failurePolicy: Ignore
- {name: b.example.com, clientConfig: *c, rules: *r, sideEffects: None, admissionReviewVersions: [v1], failurePolicy: Ignore}`, s.namespace, server)
	s.installCRD(bundle, "v1", "v2")
	s.installAPIService("caBundle: "+base64.StdEncoding.EncodeToString(bundle), metav1.ConditionTrue)
	return []string{"apiservice/v1.api." + group, "customresourcedefinition/orders." + group, "mutatingwebhookconfiguration/" + s.namespace}
}

func TestEveryKindWithTheManualsRBAC(t *testing.T) {
	s := newScene(t)
	s.serveGood()
	named := s.install()[2]
	others := s.installOtherKinds(testcerts.NewCA("other-ca").CertPEM())
	var role rbacv1.ClusterRole
	require.NoError(t, yaml.UnmarshalStrict([]byte(fromManual(t, "yaml")), &role))
	as := func(rules []rbacv1.PolicyRule) string {
		user, err := s.User(t.Context(), testcluster.RBAC{ClusterRules: rules})
		require.NoError(t, err)
		return "--kubeconfig=" + kubeconfig(t, user.Config, "test")
	}

	user := as(role.Rules)
	all, code := checkJSON(t, user)
	require.Equal(t, command.ExitProblem, code)
	var rows []string
	for _, e := range all.Entries {
		rows = append(rows, fmt.Sprint(e.Status, " ", e.Fails, " ", e.Object))
	}
	require.Equal(t, []string{
		"problem closed " + others[0], "problem closed " + others[1], "problem open " + others[2], "problem open " + others[2], "ok closed " + named,
	}, rows)
	require.Equal(t, slices.Repeat([]string{"problem unknown-authority"}, 4), causes(all))
	byName, _ := checkJSON(t, append(others, named, named, user)...)
	require.Equal(t, all, byName)
	var words []string
	for _, object := range append(others, named) {
		words = append(words, strings.Split(object, "/")...)
	}
	byWords, _ := checkJSON(t, append(words, user)...)
	require.Equal(t, all, byWords)

	for i, rule := range role.Rules {
		user := as(slices.Delete(slices.Clone(role.Rules), i, i+1))
		r, code := checkJSON(t, user)
		if rule.Resources[0] == "pods" {
			assert.Equal(t, causes(all), causes(r), "a verdict depends on reading pods")
			assert.Contains(t, r.Entries[len(r.Entries)-1].Note, "could not be read")
			continue
		}
		assert.Contains(t, causes(r), "unchecked denied", "without %s", rule.Resources)
		if i < 3 {
			assert.Contains(t, causes(r), "problem unknown-authority", "a denied list stopped the rest")
			continue
		}
		assert.Equal(t, command.ExitUnknown, code)
		assert.Equal(t, unchecked, r.Entries[len(r.Entries)-1].Status)
		if rule.Resources[0] == "pods/portforward" {
			direct, _ := checkJSON(t, user, "--direct")
			assert.Equal(t, all, direct)
		}
	}
}

func TestManualShowsTheRealOutput(t *testing.T) {
	s := sceneIn(t, "shop")
	require.NoError(t, client.IgnoreAlreadyExists(s.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})))
	until := time.Now().Add(60*24*time.Hour + time.Hour)
	s.ca = testcerts.NewCAFrom(testcerts.Spec{CommonName: "shop-ca-2", NotAfter: until})
	old := testcerts.NewCAFrom(testcerts.Spec{CommonName: "shop-ca-1", NotAfter: until})
	leaf := testcerts.Spec{Hosts: []string{s.host}, NotAfter: until}
	s.serve(s.ca.Issue(leaf), old.Issue(leaf))
	s.trust(s.ca)
	s.webhook.Name, s.webhook.Webhooks[0].Name = "shop-hooks", "orders.shop.example.com"
	args := s.install()[:2]

	policy := newScene(t)
	policy.ca = s.ca
	policy.serve(s.ca.Issue(testcerts.Spec{Hosts: []string{policy.host}, NotAfter: until}))
	policy.trust(s.ca)
	policy.webhook.Name, policy.webhook.Webhooks[0].FailurePolicy = "policy", ptr.To(admissionv1.Ignore)
	policy.install()

	out := check(t, args...)
	varying := regexp.MustCompile(`\b[0-9a-f]{8}\b|\d{4}-\d\d-\d\d`)
	require.Equal(t, varying.ReplaceAllString(fromManual(t, "text"), ""), varying.ReplaceAllString(out.stdout, ""), out.stdout)
	require.Equal(t, command.ExitProblem, out.code)
}

// proxied returns a kubeconfig whose requests pass observe, which may refuse them.
func (s *scene) proxied(observe func(*http.Request) bool) string {
	config := rest.CopyConfig(s.Config)
	config.NextProtos = []string{"http/1.1"}
	transport, err := rest.TransportFor(config)
	require.NoError(s.t, err)
	address, err := url.Parse(config.Host)
	require.NoError(s.t, err)
	proxy := httputil.NewSingleHostReverseProxy(address)
	proxy.Transport = transport
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if observe(r) {
			proxy.ServeHTTP(w, r)
		} else {
			http.Error(w, "not through this proxy", http.StatusBadRequest)
		}
	}))
	s.t.Cleanup(server.Close)
	return "--kubeconfig=" + kubeconfig(s.t, &rest.Config{Host: server.URL}, "test")
}

func TestFiveHundredEntries(t *testing.T) {
	s := newScene(t)
	leaf := s.ca.Leaf(s.host)
	s.serve(leaf, leaf, leaf)
	s.setEntries(4)
	for i := range 124 {
		copied := s.webhook.DeepCopy()
		copied.Name += fmt.Sprint("-", i)
		s.create(copied)
	}
	s.install()

	var mu sync.Mutex
	var requests []string
	config := s.proxied(func(r *http.Request) bool {
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, r.Method+" "+r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:]+" "+r.URL.Query().Get("limit"))
		return true
	})
	out := check(t, config)
	require.Equal(t, command.ExitOK, out.code, out)
	require.True(t, strings.HasSuffix(out.stdout, "\nok: 500\n"), out.stdout)
	require.Equal(t, 125, strings.Count(out.stdout, "(4 entries)"))
	require.EqualValues(t, 3, s.handshakes.Load())
	mu.Lock()
	defer mu.Unlock()
	require.ElementsMatch(t, []string{
		"GET validatingwebhookconfigurations 100", "GET validatingwebhookconfigurations 100", "GET mutatingwebhookconfigurations 100",
		"GET customresourcedefinitions 100", "GET apiservices 100", "GET hooks ", "GET endpointslices 100",
		"GET portforward ", "GET portforward ", "GET portforward ", "GET hooks-0 ", "GET hooks-1 ", "GET hooks-2 ",
	}, requests)
}

// BenchmarkCheck has 500 entries on 100 Services, each with two pods to port-forward to.
func BenchmarkCheck(b *testing.B) {
	var args []string
	for range 100 {
		s := newScene(b)
		leaf := s.ca.Leaf(s.host)
		s.serve(leaf, leaf)
		s.setEntries(5)
		args = s.install()[:2]
	}
	for b.Loop() {
		require.True(b, strings.HasSuffix(check(b, args...).stdout, "\nok: 500\n"))
	}
}

// setEntries gives the webhook n entries, which match no request of these tests.
func (s *scene) setEntries(n int) {
	s.webhook.Webhooks = slices.Repeat(s.webhook.Webhooks, n)
	for i := range n {
		s.webhook.Webhooks[i].Name = fmt.Sprintf("hook-%d.example.com", i)
	}
}

func TestKubectlConventions(t *testing.T) {
	s := newScene(t)
	require.Equal(t, output{stdout: "No admission webhook, CRD conversion or APIService to check.\n"}, check(t, "--kubeconfig", kubeconfig(t, s.Config, "test")))
	s.serveGood()
	s.install()

	t.Setenv("KUBECONFIG", kubeconfig(t, s.Config, "other"))
	require.Equal(t, command.ExitUnknown, check(t).code)
	require.Contains(t, check(t, "--context", "missing").stderr, `"missing"`)
	for _, kind := range []string{"ValidatingWebhookConfiguration", "validatingwebhookconfigurations", "validatingwebhookconfiguration.admissionregistration.k8s.io"} {
		r, code := checkJSON(t, kind+"/"+s.namespace, kind, "crds", "--context", "test")
		require.Equal(t, command.ExitOK, code)
		require.Len(t, r.Entries, 1)
	}
}

func TestNamespaceLimitsTheCheckToItsServices(t *testing.T) {
	good, bad := newScene(t), newScene(t)
	good.serveGood()
	// One object can call Services in several namespaces.
	good.webhook.Webhooks = append(good.webhook.Webhooks, bad.webhook.Webhooks[0])
	good.webhook.Webhooks[1].Name = "other.example.com"
	config, object := good.install()[:2], bad.install()[2]
	within := func(namespace string, objects ...string) []string {
		return slices.Concat(config, objects, []string{"-n", namespace})
	}

	r, code := checkJSON(t, within(good.namespace)...)
	require.Equal(t, command.ExitOK, code)
	require.Len(t, r.Entries, 1)
	r, _ = checkJSON(t, within(bad.namespace)...)
	require.Equal(t, []string{"problem no-endpoint", "problem no-endpoint"}, causes(r))
	r, _ = checkJSON(t, within(good.namespace, object)...)
	require.Equal(t, []string{"unchecked no-webhook"}, causes(r))
	require.Contains(t, check(t, within("typo")...).stdout, `calls a Service in "typo"`)
}

func TestPortForwardFallsBackToSPDY(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.serveGood()
	object := s.install()[2]
	_, code := checkJSON(t, object, s.proxied(func(r *http.Request) bool { return !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") }))
	require.Equal(t, command.ExitOK, code)
	require.EqualValues(t, 1, s.handshakes.Load())
}

func TestWhatCannotBeCheckedDoesNotStopTheRest(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = silent.Close() }()
	leaf := s.ca.Leaf(s.host)
	s.serve(leaf, leaf, leaf)
	s.addPod(true, silent.Addr().String())
	s.slice.Endpoints[1].TargetRef = nil
	s.slice.Endpoints[2].TargetRef.Name = "gone\x1b[2J"
	args := append(s.install(), "--timeout=8s", "crd/missing", "apiservice/v1.apps")

	r, code := checkJSON(t, args...)
	require.Equal(t, command.ExitUnknown, code)
	require.Equal(t, []string{"unchecked no-webhook", "unchecked not-found", "unchecked unreachable", "unchecked not-found", "unchecked timeout"}, causes(r))
	require.Equal(t, "pod/hooks-0", r.Entries[2].Endpoints[2].Name)
	require.Equal(t, healthy, r.Entries[2].Endpoints[2].Status)
	require.NotContains(t, tableOf(r), "\x1b")
}

func TestUnreachableAPIServer(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()
	r, code := checkJSON(t, "--timeout=50ms", "--kubeconfig", kubeconfig(t, &rest.Config{Host: server.URL}, "test"))
	require.Equal(t, command.ExitUnknown, code)
	require.Equal(t, slices.Repeat([]string{"unchecked timeout"}, 4), causes(r))

	server.Close()
	out := check(t, "--kubeconfig", kubeconfig(t, &rest.Config{Host: server.URL}, "test"))
	require.Contains(t, out.stdout, "that kubectl can reach it")
	require.NotContains(t, out.stdout, "check the name")
}

func TestServerThatWantsAClientCertificate(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	leaf := s.ca.Leaf(s.host)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		config := serving(leaf)
		config.ClientAuth, config.MaxVersion = tls.RequireAnyClientCert, version
		s.addPod(true, s.listen(config))
	}
	out := check(t, s.install()...)
	require.Equal(t, command.ExitOK, out.code, out)
	require.Contains(t, out.stdout, "2/2")
	require.Contains(t, out.stdout, "asks for a client certificate")
	require.ErrorContains(t, s.admit(), "tls: ", "the API server has none by default")
}

func TestEndpointsOfSeveralSlices(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	leaf := s.ca.Leaf(s.host)
	s.serve(leaf, leaf)
	second, otherFamily := s.slice.DeepCopy(), s.slice.DeepCopy()
	s.slice.Endpoints, second.Name = s.slice.Endpoints[:1], "second"
	otherFamily.Name, otherFamily.AddressType = "six", discoveryv1.AddressTypeIPv6
	otherFamily.Endpoints = []discoveryv1.Endpoint{{Addresses: []string{"2001:db8::1"}}}
	s.create(second)
	s.create(otherFamily)
	out := check(t, s.install()...)
	require.Equal(t, command.ExitOK, out.code, out)
	require.Contains(t, out.stdout, "2/2")
}

func TestConcurrencyIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := make([]int, 400)
		for i := range keys {
			keys[i] = i / 2
		}
		var calls atomic.Int32
		release := make(chan struct{})
		go func() {
			synctest.Wait()
			assert.EqualValues(t, workers, calls.Load())
			close(release)
		}()
		values := oncePer(t.Context(), keys, func(_ context.Context, key int) int { calls.Add(1); <-release; return -key })
		require.EqualValues(t, 200, calls.Load())
		require.Equal(t, -199, values[199])
	})
}
