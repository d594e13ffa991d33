package secret_test

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/go-logr/logr/testr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
	"github.com/livecert/livecert/test/internal/rig"
)

func TestAbsentAtStartThenCreated(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	p := start(t, ns, "tls")
	rig.AwaitError(t, "secret "+ns.Name+"/tls does not exist", func() error { return p.Ready(nil) })
	_, err := p.GetCertificate(nil)
	require.ErrorIs(t, err, provider.ErrNoCertificate)
	rig.Await(t, p.watchErr)

	leaf := newLeaf()
	ns.Put(t, "tls", rig.Pair(leaf))
	p.awaitServes(t, leaf)
	require.NoError(t, p.Ready(nil))
	require.NoError(t, p.loadErr())
}

func TestLastGoodCertificateStays(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	p := start(t, ns, "tls")
	other := newLeaf()
	for _, damage := range []struct {
		data rig.Data // nil deletes
		says string
	}{
		{with(rig.Pair(other), "tls.crt", []byte("junk")), "/tls[tls.crt]"},
		{with(rig.Pair(other), "tls.crt", other.KeyPEM()), "/tls[tls.crt]"},
		{with(rig.Pair(newLeaf()), "tls.key", other.KeyPEM()), "/tls[tls.key]"},
		{rig.Data{"tls.crt": nil, "tls.key": nil}, "/tls[tls.crt] is empty"},
		{rig.Data{"tls.crt": other.CertPEM()}, `has no key "tls.key" (it has ["tls.crt"])`},
		{rig.Data{}, `has no key "tls.crt" (it is empty)`},
		{nil, "/tls does not exist"},
		{rig.Data{"ca.crt": testcerts.NewCA("ca").CertPEM()}, `has no key "tls.crt"`},
	} {
		good := newLeaf()
		ns.Put(t, "tls", rig.Pair(good))
		p.awaitServes(t, good)
		require.NoError(t, p.loadErr())

		if damage.data == nil {
			ns.Delete(t, "tls")
		} else {
			ns.Put(t, "tls", damage.data)
		}
		p.awaitHook(t, rig.CatchError(t, damage.says, p.loadErr))
		require.True(t, p.serves(good), damage.says)
		require.NoError(t, p.Ready(nil))
	}
	require.NotContains(t, p.log(), strings.Split(string(other.KeyPEM()), "\n")[2])
}

func TestOneBadSecretHoldsBackNoOther(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	a, b := newLeaf("a.test"), newLeaf("b.test")
	ns.Put(t, "broken", rig.Data{"tls.crt": []byte("junk"), "tls.key": []byte("junk")})
	ns.Put(t, "a", rig.Pair(a))
	ns.Put(t, "b", rig.Pair(b))
	p := startWith(t, ns.Reader(t, "absent", "broken", "a", "b").Config,
		secret.Options{Namespace: ns.Name, Names: []string{"denied", "absent", "broken", "a", "b"}})
	p.awaitServes(t, a, b)
	require.NoError(t, p.Ready(nil))
	for _, says := range []string{"/denied: denied", "/absent does not exist", "/broken[tls.crt]"} {
		rig.AwaitError(t, says, p.loadErr)
	}

	b = newLeaf("b.test")
	ns.Put(t, "b", rig.Pair(b))
	p.awaitServes(t, a, b)
	chosen, err := p.GetCertificate(&tls.ClientHelloInfo{ServerName: "b.test"})
	require.NoError(t, err)
	require.True(t, chosen.Leaf.Equal(b.X509))
}

func TestKeyNamesAndSecretTypes(t *testing.T) {
	t.Parallel()
	ca := testcerts.NewCA("ca")
	leaf := ca.Leaf()
	for name, test := range map[string]struct {
		kind corev1.SecretType
		keys secret.Keys
		data rig.Data
	}{
		"tls":      {corev1.SecretTypeTLS, secret.Keys{}, with(rig.Pair(leaf), "ca.crt", ca.CertPEM())},
		"custom":   {"example.com/x", secret.Keys{Cert: "c", Key: "k", CA: "r"}, rig.Data{"c": leaf.CertPEM(), "k": leaf.KeyPEM(), "r": ca.CertPEM()}},
		"combined": {corev1.SecretTypeOpaque, secret.Keys{Cert: "pem", Key: "pem"}, rig.Data{"pem": append(leaf.KeyPEM(), leaf.CertPEM()...), "ca.crt": ca.CertPEM()}},
	} {
		t.Run(name, func(t *testing.T) {
			ns := rig.NewNamespace(t, &suite)
			require.NoError(t, ns.Cluster.Client.Create(t.Context(), &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: "tls"}, Type: test.kind, Data: test.data,
			}))
			p := startWith(t, ns.Reader(t, "tls").Config, secret.Options{Namespace: ns.Name, Names: []string{"tls"}, Keys: test.keys})
			p.awaitServes(t, leaf)
			require.Equal(t, []string{"ca"}, p.trusts())
			require.NoError(t, p.loadErr())
		})
	}
}

func TestCABesideAPair(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	p := start(t, ns, "tls")
	renew := func(ca []byte) {
		t.Helper()
		leaf := newLeaf()
		data := rig.Pair(leaf)
		if ca != nil {
			data["ca.crt"] = ca
		}
		ns.Put(t, "tls", data)
		p.awaitServes(t, leaf)
	}
	missing, empty := []byte(nil), []byte{}

	renew([]byte("junk"))
	require.ErrorContains(t, p.loadErr(), "[ca.crt]")
	for _, ca := range [][]byte{missing, empty} {
		renew(ca)
		require.NoError(t, p.loadErr(), "no CA was ever trusted")
	}
	for _, ca := range [][]byte{missing, empty} {
		renew(testcerts.NewCA("first").CertPEM())
		require.NoError(t, p.loadErr())
		renew(ca)
		require.ErrorContains(t, p.loadErr(), "stay trusted")
		require.Equal(t, []string{"first"}, p.trusts())
	}
	ns.Delete(t, "tls")
	rig.AwaitError(t, "does not exist", p.loadErr)
	require.Equal(t, []string{"first"}, p.trusts())

	renew(testcerts.NewCA("second").CertPEM())
	require.NoError(t, p.loadErr())
	require.Equal(t, []string{"second"}, p.trusts())
}

func TestSecretWithOnlyACA(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	p := startCAOnly(t, ns, "ca")
	rig.AwaitError(t, "does not exist", func() error { return p.Ready(nil) })

	ca := testcerts.NewCA("first")
	ns.Put(t, "ca", rig.Data{"ca.crt": ca.CertPEM(), "README": []byte("our root")})
	p.awaitTrusts(t, "first")
	require.NoError(t, p.Ready(nil))
	require.NoError(t, p.loadErr())

	ns.Put(t, "ca", rig.Data{"renamed.crt": ca.CertPEM()})
	rig.AwaitError(t, `has no key "ca.crt"`, p.loadErr)
	require.NoError(t, p.Ready(nil))
	ns.Delete(t, "ca")
	rig.AwaitError(t, "does not exist", p.loadErr)
	require.NoError(t, p.Ready(nil))
	require.Equal(t, []string{"first"}, p.trusts())
}

func TestSecretIsCAOnlyOnlyIfTheOptionsSaySo(t *testing.T) {
	t.Parallel()
	ca := testcerts.NewCA("ca")
	leaf := ca.Leaf()
	for name, data := range map[string]rig.Data{
		"placeholders": {"tls.crt": nil, "tls.key": nil},
		"misnamed PEM": {"public": leaf.CertPEM(), "private": leaf.KeyPEM()},
		"nothing else": {},
	} {
		t.Run(name, func(t *testing.T) {
			ns := rig.NewNamespace(t, &suite)
			ns.Put(t, "tls", with(data, "ca.crt", ca.CertPEM()))
			server := start(t, ns, "tls")
			server.awaitTrusts(t, "ca")
			require.ErrorContains(t, server.Ready(nil), "set CAOnly")
			require.Equal(t, provider.ReasonInvalidContent, server.Snapshot().Conditions[0].Reason)

			told := startCAOnly(t, ns, "tls")
			told.awaitTrusts(t, "ca")
			require.NoError(t, told.Ready(nil))
			require.NoError(t, told.loadErr())
		})
	}
}

func TestCAOnlyIgnoresAPair(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	ns.Put(t, "tls", rig.Pair(newLeaf()))
	p := startCAOnly(t, ns, "tls")
	rig.AwaitError(t, `has no key "ca.crt"`, func() error { return p.Ready(nil) })
	require.Empty(t, p.Snapshot().Certificates)
}

func TestNewForClient(t *testing.T) {
	t.Parallel()
	ns := rig.NewNamespace(t, &suite)
	proxy := rig.Proxy(t, ns.Reader(t, "tls").Config)
	core, err := corev1client.NewForConfig(proxy.Config)
	require.NoError(t, err)
	p := &subject{}
	p.CertificateProvider, err = secret.NewForClient(core, secret.Options{Namespace: ns.Name, Names: []string{"tls"}, Logger: testr.New(t)})
	require.NoError(t, err)
	rig.Start(t, p.Start)
	for range 2 {
		leaf := newLeaf()
		ns.Put(t, "tls", rig.Pair(leaf))
		p.awaitServes(t, leaf)
	}

	rig.Await(t, p.watchErr)
	proxy.Refuse()
	rig.AwaitError(t, "refused", p.watchErr)
	leaf := newLeaf()
	ns.Put(t, "tls", rig.Pair(leaf))
	require.NoError(t, proxy.Restore())
	p.awaitServes(t, leaf)
	rig.Await(t, p.watchErr)
}
