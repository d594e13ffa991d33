package secret_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes/fake"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kube/podnamespace/podnamespacetest"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
)

// What a running provider does is tested on a real API server, in test/secret, unless it takes minutes.

const unusedHost = "https://127.0.0.1"

func TestRefusesImpossibleOptionsByName(t *testing.T) {
	podnamespacetest.OutsidePod(t)
	one := []string{"tls"}
	for says, opts := range map[string]secret.Options{
		"Namespace is required":         {Names: one},
		`Namespace "My_NS" is invalid`:  {Namespace: "My_NS", Names: one},
		"Names is empty":                {Namespace: "ns"},
		`Names[1] "" is invalid`:        {Namespace: "ns", Names: []string{"a", ""}},
		`Names[0] "ns/tls" is invalid`:  {Namespace: "ns", Names: []string{"ns/tls"}},
		`Names has "a" twice`:           {Namespace: "ns", Names: []string{"a", "b", "a"}},
		`Keys.Cert "/tls/c" is invalid`: {Namespace: "ns", Names: one, Keys: secret.Keys{Cert: "/tls/c"}},
		`Keys.Key "a b" is invalid`:     {Namespace: "ns", Names: one, Keys: secret.Keys{Key: "a b"}},
		`Keys.CA ".." is invalid`:       {Namespace: "ns", Names: one, Keys: secret.Keys{CA: ".."}},
		"no use with CAOnly":            {Namespace: "ns", Names: one, Keys: secret.Keys{Cert: "c"}, CAOnly: true},
	} {
		p, err := secret.New(&rest.Config{Host: unusedHost}, opts)
		require.ErrorContains(t, err, says)
		require.Nil(t, p)
		_, err = secret.NewForClient(fake.NewClientset().CoreV1(), opts)
		require.ErrorContains(t, err, says)
	}
}

func TestAnEmptyNamespaceIsThePodsOwn(t *testing.T) {
	podnamespacetest.InPod(t, "shop")
	p, err := secret.NewForClient(fake.NewClientset().CoreV1(), secret.Options{Names: []string{"tls"}})
	require.NoError(t, err)
	s := p.Snapshot()
	go func() { _ = p.Start(t.Context()) }()
	for ; s.LoadErr == nil; s = p.Snapshot() {
		<-s.Changed()
	}
	require.ErrorContains(t, s.LoadErr, "secret shop/tls does not exist")
}

func TestRefusesUnusableClients(t *testing.T) {
	opts := secret.Options{Namespace: "ns", Names: []string{"tls"}}
	_, err := secret.New(nil, opts)
	require.ErrorContains(t, err, "rest.Config is nil")
	_, err = secret.New(&rest.Config{Host: unusedHost, TLSClientConfig: rest.TLSClientConfig{CAData: []byte("junk")}}, opts)
	require.ErrorContains(t, err, "root certificates")
	_, err = secret.NewForClient(corev1client.CoreV1Interface(nil), opts)
	require.ErrorContains(t, err, "client is nil")
	_, err = secret.NewForClient((*corev1client.CoreV1Client)(nil), opts)
	require.ErrorContains(t, err, "client is nil")
}

func TestDoesNothingBeforeStart(t *testing.T) {
	opts := secret.Options{Namespace: "ns", Names: []string{"tls"}}
	clientset := fake.NewClientset()
	p, err := secret.NewForClient(clientset.CoreV1(), opts)
	require.NoError(t, err)
	require.ErrorIs(t, p.Ready(nil), provider.ErrNoCertificate)
	require.Empty(t, clientset.Actions())

	cfg := &rest.Config{Host: unusedHost, Timeout: 1}
	_, err = secret.New(cfg, opts)
	require.NoError(t, err)
	require.Equal(t, &rest.Config{Host: unusedHost, Timeout: 1}, cfg)
}

func TestLinksOnlyTheCoreAPIGroup(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	var heavy []string
	for dep := range strings.FieldsSeq(string(out)) {
		if strings.HasPrefix(dep, "k8s.io/api/") || strings.Contains(dep, "controller-runtime") {
			heavy = append(heavy, dep)
		}
	}
	require.Equal(t, []string{"k8s.io/api/core/v1"}, heavy)
}
