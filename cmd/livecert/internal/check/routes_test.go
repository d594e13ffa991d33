package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	clientauthv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

func editKubeconfig(t *testing.T, path string, edit func(*clientcmdapi.Config)) {
	t.Helper()
	config, err := clientcmd.LoadFromFile(path)
	require.NoError(t, err)
	edit(config)
	require.NoError(t, clientcmd.WriteToFile(*config, path))
}

func TestLoopbackOfARemoteControlPlaneIsNotDialled(t *testing.T) {
	t.Parallel()
	proxy := httptest.NewServer(standIn)
	t.Cleanup(proxy.Close)
	for _, host := range []string{"127.0.0.1", "localhost", "ExternalName"} {
		t.Run(host, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			listener := s.listen(serving(s.ca.Leaf("127.0.0.1", "localhost", s.host)))
			_, port, err := net.SplitHostPort(listener)
			require.NoError(t, err)
			standIn.route(listener, listener)
			standIn.route("localhost:"+port, listener)
			if host == "ExternalName" {
				number, err := strconv.ParseInt(port, 10, 32)
				require.NoError(t, err)
				s.service.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"}
				s.clientConfig().Service.Port = ptr.To(int32(number))
			} else {
				s.clientConfig().Service, s.clientConfig().URL = nil, ptr.To("https://"+net.JoinHostPort(host, port)+testcluster.AdmissionPath)
			}
			args := s.install()
			// The stand-in network gives the API server a name that is not loopback.
			editKubeconfig(t, args[1], func(config *clientcmdapi.Config) {
				cluster := config.Clusters["test"]
				standIn.route("api.test:6443", strings.Trim(strings.TrimPrefix(cluster.Server, "https://"), "/"))
				cluster.Server, cluster.TLSServerName, cluster.ProxyURL = "https://api.test:6443", "localhost", proxy.URL
			})

			found, text, code := verdict(t, args...)
			assert.Empty(t, found)
			assert.Contains(t, text, "It is local to the control plane, so its certificate was not seen.")
			assert.Zero(t, s.handshakes.Load())
			s.awaitOutcome(code, "", func(ctx context.Context) error { return s.Admit(ctx, s.namespace) })
		})
	}
}

func TestBundleIsJudgedWithoutAHandshake(t *testing.T) {
	t.Parallel()
	var role rbacv1.ClusterRole
	require.NoError(t, yaml.UnmarshalStrict([]byte(fromManual(t, "yaml")), &role))
	rules := slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return r.Resources[0] == "pods/portforward" })
	user, err := suite.Cluster(t).User(t.Context(), testcluster.RBAC{ClusterRules: rules})
	require.NoError(t, err)
	expired := aged("old", -time.Hour)
	for name, test := range map[string]struct {
		// The first CA signs.
		cas  []testcerts.Spec
		want []string
	}{
		"all expired":   {[]testcerts.Spec{expired, aged("older", -2*time.Hour)}, []string{"problem expired", "unchecked denied"}},
		"none in date":  {[]testcerts.Spec{expired, {CommonName: "next", NotBefore: time.Now().Add(time.Hour)}}, []string{"problem not-yet-valid", "unchecked denied"}},
		"one is usable": {[]testcerts.Spec{{CommonName: "new"}, expired}, []string{"unchecked denied"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.ca = testcerts.NewCAFrom(test.cas[0])
			s.trust(s.ca, testcerts.NewCAFrom(test.cas[1]))
			s.serveGood()
			r, _ := checkJSON(t, s.install()[2], "--kubeconfig", kubeconfig(t, user.Config, "test"))
			require.Equal(t, test.want, causes(r))
			if r.Status == problem {
				require.ErrorContains(t, s.admit(), "expired")
			} else {
				require.NoError(t, s.admit())
			}
		})
	}
}

// The rest of the tests have an API server that calls cluster IPs.
func TestWithAggregatorRouting(t *testing.T) {
	t.Parallel()
	suite.Cluster(t) // It skips where there are no binaries.
	cluster, err := testcluster.Start(append(slices.Clone(suite.Flags), "enable-aggregator-routing=true")...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, cluster.Stop()) })
	next := func() *scene {
		namespace, err := cluster.Namespace(t.Context())
		require.NoError(t, err)
		return sceneOn(t, cluster, namespace)
	}

	s := next()
	s.serveByExternalName()
	_, text, _ := verdict(t, s.install()...)
	require.Contains(t, text, "--enable-aggregator-routing refuses to call")
	require.ErrorContains(t, s.admit(), "unsupported service type")

	s = next()
	s.serveGood()
	s.service.Spec.ClusterIP = corev1.ClusterIPNone
	args := append(s.install(), "--direct")
	found, _, _ := verdict(t, args...)
	require.Equal(t, []string{"unchecked headless-service"}, found)
	require.NoError(t, testcluster.Await(t.Context(), func(ctx context.Context) error { return s.Admit(ctx, s.namespace) }))
	args[2] = s.installAPIService(s.caBundleField(), metav1.ConditionTrue)
	found, _, _ = verdict(t, args...)
	require.Empty(t, found, "an available APIService proves the route")
}

const (
	// pluginEnv makes the test binary an exec plugin, and names its directory.
	pluginEnv    = "LIVECERT_TEST_PLUGIN"
	loginTimeout = 5 * time.Second
)

// slowLogin outlasts the timeout, as a user in a browser does. It works only once.
func slowLogin(dir string) {
	time.Sleep(loginTimeout + time.Second)
	path := filepath.Join(dir, "credential")
	credential, err := os.ReadFile(path)
	if err := errors.Join(err, os.Remove(path)); err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(credential))
}

func TestTimeoutDoesNotCutOffALogin(t *testing.T) {
	t.Parallel()
	config, dir := suite.Cluster(t).Config, t.TempDir()
	version := clientauthv1.SchemeGroupVersion.String()
	credential, err := json.Marshal(clientauthv1.ExecCredential{
		TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: "ExecCredential"},
		Status:   &clientauthv1.ExecCredentialStatus{ClientCertificateData: string(config.CertData), ClientKeyData: string(config.KeyData)},
	})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "credential"), credential, 0o600))
	self, err := os.Executable()
	require.NoError(t, err)
	path := kubeconfig(t, config, "test")
	editKubeconfig(t, path, func(config *clientcmdapi.Config) {
		config.AuthInfos["test"] = &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
			APIVersion: version, Command: self, Env: []clientcmdapi.ExecEnvVar{{Name: pluginEnv, Value: dir}}, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
		}}
	})
	r, code := checkJSON(t, "--kubeconfig", path, "--timeout", loginTimeout.String(), "apiservice", "v1.apps")
	require.Equal(t, []string{"unchecked no-webhook"}, causes(r), "only the API server's answer tells that")
	require.Equal(t, command.ExitUnknown, code)
}
