package check

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

var (
	suite       testcluster.Suite
	standIn     = &network{routes: map[string][]string{}}
	kubeletPort int
	nodeOnce    sync.Once
	podCount    atomic.Int32
)

const egressConfig = `{"apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration", "egressSelections":
	[{"name": "cluster", "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": %q}}}}]}`

func TestMain(m *testing.M) {
	if dir := os.Getenv(pluginEnv); dir != "" {
		slowLogin(dir)
		return
	}
	dir, err := os.MkdirTemp("", "livecert-")
	if err != nil {
		log.Fatal(err)
	}
	socket, config := filepath.Join(dir, "egress"), filepath.Join(dir, "egress.json")
	listener, err := net.Listen("unix", socket)
	// Whatever the environment says, tests never touch another cluster.
	err = errors.Join(err, os.WriteFile(config, fmt.Appendf(nil, egressConfig, socket), 0o600),
		os.Setenv("KUBECONFIG", filepath.Join(dir, "none")), os.Unsetenv("KUBERNETES_SERVICE_HOST"))
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = http.Serve(listener, standIn) }()
	kubeletPort = standIn.kubelet().Listener.Addr().(*net.TCPAddr).Port
	suite.Flags = []string{"egress-selector-config-file=" + config}
	code := suite.Run(m)
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

type output struct {
	code           int
	stdout, stderr string
}

func runAs(t testing.TB, args ...string) output {
	t.Helper()
	var stdout, stderr strings.Builder
	code := command.Main(t.Context(), args, &stdout, &stderr, newCommand(standIn.dial))
	return output{code, stdout.String(), stderr.String()}
}

func check(t testing.TB, args ...string) output {
	t.Helper()
	// The timeout is generous, for loaded machines. A later one overrides it.
	return runAs(t, append([]string{"livecert", "check", "--timeout=2m"}, args...)...)
}

func checkJSON(t testing.TB, args ...string) (report, int) {
	t.Helper()
	out := check(t, append(args, "-o", "json")...)
	var r report
	require.NoError(t, json.Unmarshal([]byte(out.stdout), &r), out)
	require.Empty(t, out.stderr)
	return r, out.code
}

func causes(r report) []string {
	var all []string
	for _, entry := range r.Entries {
		for _, f := range entry.Findings {
			all = append(all, string(f.Status)+" "+string(f.Cause))
		}
	}
	return all
}

// kubeconfig has the context "test" for config, and "other", which leads nowhere.
func kubeconfig(t testing.TB, config *rest.Config, current string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {ClientCertificateData: config.CertData, ClientKeyData: config.KeyData, Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}, "other": {Cluster: "none"}},
		CurrentContext: current,
	}, path))
	return path
}

// A scene is the fixture's namespace and webhook. Its Service "hooks" has Pod
// objects and an EndpointSlice, which check reads and the fixture's pods lack.
// Its objects go when the test ends.
type scene struct {
	*testcluster.Cluster
	t               testing.TB
	namespace, host string
	ca              *testcerts.Cert
	// These three may be changed, or the first two set to nil, before install.
	service *corev1.Service
	slice   *discoveryv1.EndpointSlice
	webhook *admissionv1.ValidatingWebhookConfiguration
	// pod is the template for the next pods.
	pod corev1.Pod

	ready                []string
	handshakes, requests atomic.Int32
}

func newScene(t testing.TB) *scene {
	t.Helper()
	return sceneIn(t, fixture.New(t, suite.Cluster(t), "hooks").Name)
}

func sceneIn(t testing.TB, namespace string) *scene {
	t.Helper()
	s := sceneOn(t, suite.Cluster(t), namespace)
	nodeOnce.Do(func() {
		require.NoError(t, s.Client.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}, Status: corev1.NodeStatus{
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(kubeletPort)}},
		}}))
	})
	return s
}

// sceneOn makes no node, so it is enough only for --direct.
func sceneOn(t testing.TB, cluster *testcluster.Cluster, namespace string) *scene {
	shared := fixture.Existing(t, cluster, namespace, "hooks")
	s := &scene{Cluster: cluster, t: t, namespace: namespace, host: shared.Host(), ca: testcerts.NewCA("shop-ca")}
	s.pod.Spec = corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "hooks", Image: "none"}}}
	meta := metav1.ObjectMeta{Namespace: namespace, Name: "hooks", Labels: map[string]string{discoveryv1.LabelServiceName: "hooks"}}
	s.service = &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "shop"}, Ports: []corev1.ServicePort{
		{Name: "metrics", Port: 8080}, {Name: "https", Port: 443, TargetPort: intstr.FromString("webhook")},
	}}}
	s.slice = &discoveryv1.EndpointSlice{ObjectMeta: *meta.DeepCopy(), AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{
		{Name: ptr.To("metrics"), Port: ptr.To[int32](8080)}, {Name: ptr.To("https"), Port: ptr.To[int32](9443)},
	}}
	s.webhook = shared.NewWebhooks(443, s.ca.CertPEM())
	return s
}

func (s *scene) create(object client.Object) {
	s.t.Helper()
	require.NoError(s.t, s.Client.Create(s.t.Context(), object))
	s.t.Cleanup(func() {
		// A CRD takes a moment to go, and the next test must not see it.
		require.NoError(s.t, testcluster.Await(context.Background(), func(ctx context.Context) error {
			return client.IgnoreNotFound(cmp.Or(s.Client.Delete(ctx, object, client.GracePeriodSeconds(0)), s.Client.Get(ctx, client.ObjectKeyFromObject(object), object), errors.New("it is still there")))
		}))
	})
}

func (s *scene) clientConfig() *admissionv1.WebhookClientConfig {
	return &s.webhook.Webhooks[0].ClientConfig
}

func serving(cert *testcerts.Cert) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{cert.TLS()}}
}

// listen starts a webhook, which speaks plain HTTP if config is nil.
func (s *scene) listen(config *tls.Config) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		testcluster.AdmissionHandler().ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if config != nil {
		config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { s.handshakes.Add(1); return nil, nil }
		server.Listener = tls.NewListener(server.Listener, config)
	}
	server.Start()
	s.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// serve adds a ready pod for each certificate.
func (s *scene) serve(certs ...*testcerts.Cert) {
	for _, cert := range certs {
		s.addPod(true, s.listen(serving(cert)))
	}
}

// addPod adds a pod whose port leads to listener, or is closed if there is none.
func (s *scene) addPod(ready bool, listener ...string) {
	name, n := fmt.Sprint("hooks-", len(s.slice.Endpoints)), podCount.Add(1)
	address := fmt.Sprintf("198.18.%d.%d", n/250, n%250+1) // A range reserved for tests.
	pod := s.pod.DeepCopy()
	pod.Namespace, pod.Name = s.namespace, name
	s.create(pod)
	s.slice.Endpoints = append(s.slice.Endpoints, discoveryv1.Endpoint{
		Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: &ready},
		TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: s.namespace, Name: name},
	})
	standIn.route(address+":9443", listener...)
	standIn.route(s.namespace+"/"+name+":9443", listener...)
	if ready {
		s.ready = append(s.ready, listener...)
	}
}

// install creates the objects, and returns the arguments that check the webhook.
func (s *scene) install() []string {
	s.t.Helper()
	if s.service != nil {
		s.create(s.service)
		s.create(s.slice)
		standIn.route(s.service.Spec.ClusterIP+":443", s.ready...)
	}
	s.create(s.webhook)
	return []string{"--kubeconfig", kubeconfig(s.t, s.Config, "test"), "validatingwebhookconfiguration/" + s.webhook.Name}
}

// admit makes a real admission by each ready pod, and returns what failed.
func (s *scene) admit() error {
	s.t.Helper()
	var errs []error
	for range max(1, len(s.ready)) {
		fixture.Await(s.t, func(ctx context.Context) error {
			err := s.Admit(ctx, s.namespace)
			// The API server's caches may lag behind install.
			if errors.Is(err, testcluster.ErrWebhookSkipped) || s.service != nil && err != nil && strings.Contains(err.Error(), "not found") {
				return err
			}
			errs = append(errs, err)
			return nil
		})
	}
	return errors.Join(errs...)
}
