package setup

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
)

func (p *plan) advice() string {
	all := p.Notes
	for _, r := range p.Remove {
		all = append(all, "Remove "+r.What)
	}
	return strings.Join(all, "\n")
}

func TestAVolumeThatOthersReadStays(t *testing.T) {
	const mount = "volumeMounts: [{name: tls, mountPath: /certs}]"
	mounted := sample(t, "chart", defaultCertDir, "/certs")
	const flags = "-n shop --secret shop-webhook-tls --mode "
	for _, manifests := range []string{
		strings.Replace(mounted, "        - name: server\n", "        - {name: proxy, "+mount+"}\n        - name: server\n", 1),
		strings.Replace(mounted, chartSecret, "projected: {sources: [{secret: {name: shop-webhook-tls}}, {configMap: {name: more}}]}", 1),
	} {
		advice := planOf(t, manifests, flags+"rotator").advice()
		require.NotContains(t, advice, "Remove the volume")
		require.Regexp(t, `Keep the volume "tls".*optional: true`, advice)
	}
	require.Regexp(t, "If anything else reads those files.*optional: true", planOf(t, mounted, flags+"rotator").Remove[0].Why)
	require.NotContains(t, planOf(t, mounted, flags+"guard").advice(), "volume", "it does no harm, and the program may read it")
}

func TestOtherDataInTheSecretStays(t *testing.T) {
	advice := func(data string) string {
		return planOf(t, sample(t, "chart")+secretManifest("shop-webhook-tls", "stringData: "+data), "--mode rotator -n shop").advice()
	}
	mixed := advice("{tls.crt: a, tls.key: b, password: c}")
	require.Contains(t, mixed, `Remove the keys "tls.crt", "tls.key" of Secret "shop-webhook-tls"`)
	require.Regexp(t, `also has "password". The rotator refuses .*--secret`, mixed)
	require.NotRegexp(t, `Remove .*Secret`, advice("{password: c}"))
}

func TestServiceChoosesAServerWithAllItsServices(t *testing.T) {
	manifests := withEntry(t, "more", "{app: shop}")
	require.Equal(t, planOf(t, manifests, "--mode rotator -n shop"), planOf(t, manifests, "--mode rotator -n shop --service more"))
}

func TestAnInjectorThatServesAnotherServerTooIsPointedOut(t *testing.T) {
	const want = "also calls another server"
	annotate := strings.NewReplacer("  name: shop\nwebhooks:", "  name: shop\n  annotations: {cert-manager.io/inject-ca-from: shop/all}\nwebhooks:").Replace
	require.Contains(t, planOf(t, annotate(withEntry(t, "far", "{app: far}")), "--mode inject -n shop").advice(), want)
	require.NotContains(t, planOf(t, annotate(withEntry(t, "far", "{app: far}")), "--mode guard -n shop").advice(), want)
	require.NotContains(t, planOf(t, annotate(sample(t, "chart")), "--mode inject -n shop").advice(), want)
}

func TestNamesThatTheRotatorWouldDropArePointedOut(t *testing.T) {
	const names = "[shop-webhook-service.shop-system.svc"
	require.NotContains(t, planOf(t, sample(t, "scaffold", names, names+", shop-webhook-service.shop-system.svc.cluster.local"), "--mode rotator").advice(), "DNSNames")
	require.Regexp(t, `for "metrics.shop.svc"\. .*DNSNames`, planOf(t, sample(t, "scaffold", names, names+", metrics.shop.svc"), "--mode rotator").advice())
}

func TestRolesAloneStillWarnOfTheDefaultServiceAccount(t *testing.T) {
	out := pipe(t, sample(t, "chart", "      serviceAccountName: server\n", ""), "--mode rotator -n shop -o yaml")
	require.Contains(t, out.stderr, `ServiceAccount "default"`)
	require.Equal(t, command.ExitOK, out.code)
}
