package main

import (
	"context"
	"encoding/pem"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/rotator"
)

var suite testcluster.Suite

// connecting has a command line for each subcommand that connects.
var connecting = []string{"check crd/absent", "status absent", "rotate absent"}

func TestMain(m *testing.M) {
	// Whatever the environment says, these tests touch no cluster but their own.
	for name, value := range map[string]string{"KUBECONFIG": os.DevNull, "KUBERNETES_SERVICE_HOST": "", "KUBERNETES_MASTER": ""} {
		if err := os.Setenv(name, value); err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(suite.Run(m))
}

// run returns stdout and stderr together.
func run(t *testing.T, line string, more ...string) (output string, code int) {
	t.Helper()
	var out strings.Builder
	args := slices.Concat([]string{"livecert"}, strings.Fields(line), more)
	code = command.Main(t.Context(), args, &out, &out, subcommands()...)
	return out.String(), code
}

func unwrapped(text string) string {
	return strings.Join(strings.Fields(text), " ")
}

func writeFile(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func adminKubeconfig(t *testing.T) string {
	t.Helper()
	path, err := testcluster.WriteKubeconfig(suite.Cluster(t).Config, t.TempDir())
	require.NoError(t, err)
	return "--kubeconfig=" + path
}

// fakeAPIServer returns the flags that lead to handler.
func fakeAPIServer(t *testing.T, handler http.HandlerFunc) []string {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return []string{"--server", server.URL, "--certificate-authority", writeFile(t, ca)}
}

func TestConnectionFlagsWorkInEverySubcommandThatConnects(t *testing.T) {
	cluster := suite.Cluster(t)
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "robot-"}}
	require.NoError(t, cluster.Client.Create(t.Context(), account))
	issued, err := cluster.Clientset.CoreV1().ServiceAccounts("default").CreateToken(t.Context(), account.Name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	require.NoError(t, err)
	token := issued.Status.Token

	// This kubeconfig has no context, so only --cluster and --user can choose from it.
	parts, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{"test": {Server: cluster.Config.Host, CertificateAuthorityData: cluster.Config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"robot": {Token: token}},
	})
	require.NoError(t, err)

	robot := "system:serviceaccount:default:" + account.Name
	for _, test := range []struct {
		user  string
		flags []string
	}{
		{"jane", []string{adminKubeconfig(t), "--as", "jane"}},
		{robot, []string{"--server", cluster.Config.Host, "--certificate-authority", writeFile(t, cluster.Config.CAData), "--token", token}},
		{robot, []string{"--kubeconfig", writeFile(t, parts), "--cluster", "test", "--user", "robot"}},
	} {
		for _, line := range connecting {
			out, code := run(t, line, test.flags...)
			require.Contains(t, unwrapped(out), `User "`+test.user+`" cannot get`, line)
			require.Equal(t, command.ExitUnknown, code)
		}
	}
}

func TestRequestTimeoutLimitsEverySubcommandThatConnects(t *testing.T) {
	silent := fakeAPIServer(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	for _, line := range connecting {
		// The default limits are longer than this.
		ctx, cancel := context.WithTimeout(t.Context(), 9*time.Second)
		var out strings.Builder
		args := slices.Concat(strings.Fields("livecert "+line+" --token=any-token --request-timeout=100ms"), silent)
		require.Equal(t, command.ExitUnknown, command.Main(ctx, args, &out, &out, subcommands()...))
		require.NoError(t, ctx.Err(), line)
		require.Regexp(t, "(?i)timeout|deadline", out.String())
		cancel()
	}
}

func TestTheTokenNeverReachesTheOutput(t *testing.T) {
	const token = "not-a-real-token"
	echo := fakeAPIServer(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "bad header: "+r.Header.Get("Authorization"), http.StatusBadGateway)
	})
	for _, line := range []string{
		"check crd/a --token TOKEN", "check crd/a -o json --token=TOKEN", "check crd/a -o yaml --token=TOKEN", "status a --token TOKEN", "rotate a --token TOKEN",
		"status a -token=TOKEN", "status a ---token=TOKEN", "status -n --token TOKEN/", "check --timeout --token=TOKEN",
	} {
		out, code := run(t, strings.ReplaceAll(line, "TOKEN", token), echo...)
		require.NotContains(t, out, token, line)
		require.Contains(t, out, "REDACTED", line)
		require.Equal(t, command.ExitUnknown, code, line)
	}
	out, _ := run(t, "status a --token e", echo...)
	require.Contains(t, out, "bad header: Bearer REDACTED", "a short token is not cut out of other words")
}

func TestVersionIsTheBuilds(t *testing.T) {
	out, code := run(t, "--version")
	require.Equal(t, command.ExitOK, code)
	require.Regexp(t, `^livecert version \S+`, out)
	require.Contains(t, out, runtime.Version())
}

func TestHelpFitsAndListsTheConnectionFlagsApart(t *testing.T) {
	for line, connects := range map[string]bool{"--help": false, "help setup": false, "check -h": true, "status -h": true, "help rotate": true} {
		out, code := run(t, line)
		require.Equal(t, command.ExitOK, code)
		own, connection, _ := strings.Cut(out, "Connection flags")
		require.NotContains(t, own, "--as ")
		require.Equal(t, connects, strings.Contains(connection, "--as "), line)
		for text := range strings.Lines(out) {
			require.LessOrEqual(t, len(text), command.Width+1, text)
		}
	}
	out, code := run(t, "stauts")
	require.Equal(t, command.ExitUnknown, code)
	require.Contains(t, out, `did you mean "status"?`)
}

func TestShellCompletion(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		script, code := run(t, "completion "+shell)
		require.Equal(t, command.ExitOK, code)
		require.Contains(t, script, "__complete")
	}

	cluster := suite.Cluster(t)
	namespace, err := cluster.Namespace(t.Context())
	require.NoError(t, err)
	require.NoError(t, cluster.Client.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "webhook-tls"}}))
	t.Setenv("KUBECONFIG", strings.TrimPrefix(adminKubeconfig(t), "--kubeconfig="))
	for typed, want := range map[string]string{
		"":                             "rotate",
		"check ":                       "validatingwebhookconfiguration",
		"check apiservice ":            "v1.apps",
		"check apiservices/":           "apiservices/v1.apps",
		"check -o ":                    "yaml",
		"status --context ":            "test",
		"status -n ":                   namespace,
		"rotate -n " + namespace + " ": "webhook-tls",
	} {
		offers, _ := run(t, "__completeNoDesc", strings.Split(typed, " ")...)
		require.Contains(t, strings.Split(offers, "\n"), want, "after %q", typed)
	}
}

func TestYAMLHasWhatJSONHas(t *testing.T) {
	cluster := suite.Cluster(t)
	namespace, err := cluster.Namespace(t.Context())
	require.NoError(t, err)
	require.NoError(t, cluster.Client.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "trust"}}))
	certs, err := rotator.New(cluster.Config, rotator.Options{
		Secret:  types.NamespacedName{Namespace: namespace, Name: "tls"},
		Service: types.NamespacedName{Name: "hooks"},
		Targets: []cabundle.Target{cabundle.ConfigMap(namespace, "trust", "ca.crt")},
		Logger:  funcr.New(func(string, string) {}, funcr.Options{}),
	})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = certs.Start(ctx) })
	err = testcluster.Await(ctx, func(context.Context) error { return certs.Ready(nil) })
	cancel()
	running.Wait()
	require.NoError(t, err)

	for _, line := range []string{"check crd/absent", "status tls -n " + namespace} {
		asJSON, jsonCode := run(t, line, adminKubeconfig(t), "-o", "json")
		asYAML, yamlCode := run(t, line, adminKubeconfig(t), "-o", "yaml")
		require.Equal(t, jsonCode, yamlCode)
		require.Regexp(t, `(?m)^status: \w+$`, asYAML)
		converted, err := yaml.YAMLToJSON([]byte(asYAML))
		require.NoError(t, err)
		require.JSONEq(t, asJSON, string(converted))
	}
}
