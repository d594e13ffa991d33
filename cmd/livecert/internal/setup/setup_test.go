package setup

import (
	"encoding/base64"
	"fmt"
	"go/format"
	"os"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

const (
	scaffoldVolume     = `the volume "webhook-certs" of Deployment "shop-controller-manager", with its mounts and any flag that points into "` + defaultCertDir + `"`
	scaffoldAnnotation = `the annotation "cert-manager.io/inject-ca-from" of MutatingWebhookConfiguration "shop-mutating-webhook-configuration", ` +
		`ValidatingWebhookConfiguration "shop-validating-webhook-configuration", CustomResourceDefinition "orders.shop.example.com"`

	chartVolume   = `the volume "tls" of StatefulSet "server", with its mounts and any flag that points into "` + defaultCertDir + `"`
	chartBundle   = `the caBundle of webhook "orders.shop.example.com" of ValidatingWebhookConfiguration "shop"`
	chartInsecure = `spec.insecureSkipTLSVerify of APIService "v1.stock.example.com"`
	chartRules    = "rules: [{apiGroups: [shop.example.com], apiVersions: [v1], operations: [CREATE], resources: [orders]}]"
	chartSecret   = "secret: {secretName: shop-webhook-tls}"
)

func requireFormatted(t *testing.T, code string) {
	t.Helper()
	formatted, err := format.Source([]byte(code))
	require.NoError(t, err)
	require.Equal(t, string(formatted), code)
}

// The examples are compiled, and the manual quotes them.
func TestAScaffoldGetsTheLinesOfTheExamples(t *testing.T) {
	examples, err := os.ReadFile("../../../../test/kubebuilder/example_test.go")
	require.NoError(t, err)
	for mode, remove := range map[mode][]string{
		guard:   nil,
		inject:  {scaffoldAnnotation},
		rotator: {scaffoldVolume, scaffoldAnnotation, `Certificate "shop-serving-cert"`},
	} {
		p := planOf(t, sample(t, "scaffold"), "--rbac markers --mode "+string(mode))
		requireFormatted(t, p.Go)
		require.Contains(t, prose(string(examples)), prose(fmt.Sprintf("%s func Example_%s() { %s }", p.Markers, mode, p.Go)))
		require.Equal(t, remove, p.required())
		require.Equal(t, 1, strings.Count(p.RBAC, "---"), "only the Role is unbound")
		require.Contains(t, p.RBAC, `kind: Role, name: "shop-manager-role"`)
	}
}

func TestAChart(t *testing.T) {
	p := planOf(t, sample(t, "chart"), "--mode rotator -n shop")
	require.Equal(t, []string{"server"}, p.ServiceAccounts, "the worker has the labels, but not the port")
	require.Equal(t, []string{"ValidatingWebhookConfiguration/shop", "APIService/v1.stock.example.com"}, p.Targets)
	require.Equal(t, []string{chartVolume, chartBundle, chartInsecure}, p.required())
	require.Equal(t, []string{chartBundle, chartInsecure}, planOf(t, sample(t, "chart"), "--mode inject -n shop").required())
	require.Equal(t, []string{chartInsecure}, planOf(t, sample(t, "chart"), "--mode guard -n shop").required(), "Guard lives on that bundle")
	pipe(t, sample(t, "chart"), "--mode guard -n shop --rbac markers").requireRefusal(t, "use --rbac yaml")
}

func secretManifest(name, rest string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: Secret\nmetadata: {name: %s}\n%s\n", name, rest)
}

func TestWhatMustGoForTheRotator(t *testing.T) {
	cert := testcerts.NewCA("genCA").Leaf("hooks.shop.svc")
	key := base64.StdEncoding.EncodeToString(cert.KeyPEM())
	pair := fmt.Sprintf("data: {tls.crt: %s, tls.key: %s}", base64.StdEncoding.EncodeToString(cert.CertPEM()), key)
	for name, c := range map[string]struct{ manifests, secret, mustGo, mustNotGo string }{
		"genCA": {manifests: sample(t, "chart") + secretManifest("generated", pair), secret: "generated", mustGo: `Secret "generated"`},
		"service-ca": {
			manifests: sample(t, "chart", "name: hooks\nspec", "name: hooks\n  annotations: {service.beta.openshift.io/serving-cert-secret-name: served}\nspec"),
			secret:    "served", mustGo: `serving-cert-secret-name of Service "hooks"`,
		},
		"a hook": {
			manifests: sample(t, "chart") + "---\napiVersion: batch/v1\nkind: Job\nmetadata: {name: certgen}\nspec: {template: {spec: {containers: [{args: [--host=hooks, --secret-name=shop-webhook-tls]}]}}}",
			mustGo:    `Job "certgen"`,
		},
		"a placeholder for a bundle": {manifests: sample(t, "chart", "Cg==", "${CA_BUNDLE}"), mustGo: chartBundle},
		"an optional volume":         {manifests: sample(t, "chart", chartSecret, "secret: {secretName: shop-webhook-tls, optional: true}"), mustNotGo: chartVolume},
		"an empty Secret":            {manifests: sample(t, "chart") + secretManifest("shop-webhook-tls", ""), mustNotGo: "tls"},
	} {
		t.Run(name, func(t *testing.T) {
			p := planOf(t, c.manifests, "--mode rotator -n shop")
			if c.secret != "" {
				require.Equal(t, c.secret, p.Secret)
			}
			mustGo := strings.Join(p.required(), "\n")
			require.Contains(t, mustGo, c.mustGo)
			if c.mustNotGo != "" {
				require.NotContains(t, mustGo, c.mustNotGo)
			}
			require.NotContains(t, pipe(t, c.manifests, "--mode rotator -n shop").stdout, key[40:80])
		})
	}
}

func TestTheMountShowsACertificateWithWrongNames(t *testing.T) {
	const names = "[shop-webhook-service.shop-system.svc]"
	typo := sample(t, "scaffold", names, "[shop-webhook-service.shop-system.svc.cluster.local]")
	require.Contains(t, strings.Join(planOf(t, typo, "--mode guard").Notes, "\n"), "Add shop-webhook-service.shop-system.svc to")
	require.Equal(t, planOf(t, sample(t, "scaffold"), "--mode rotator").Remove, planOf(t, typo, "--mode rotator").Remove)
}

func TestAPlaceholderFillsNoBundle(t *testing.T) {
	const want = "the CA bundle of ValidatingWebhookConfiguration"
	notes := func(bundle string) string {
		return strings.Join(planOf(t, sample(t, "chart", "Cg==", bundle), "--mode guard -n shop").Notes, "\n")
	}
	require.Contains(t, notes("Cg=="), want)
	require.Contains(t, notes(`""`), want)
	require.NotContains(t, notes(base64.StdEncoding.EncodeToString(testcerts.NewCA("genCA").Leaf("hooks.shop.svc").CertPEM())), want)
}

func TestAConversionThatIsNeverCalledIsCalledHarmless(t *testing.T) {
	for versions, code := range map[string]int{"[{name: v1}]": command.ExitOK, "[{name: v1, storage: true}, {name: v2, served: true}]": command.ExitProblem} {
		out := pipe(t, sample(t, "scaffold", "[{name: v1, served: true, storage: true}, {name: v2, served: true}]", versions,
			"{name: shop-webhook-service, namespace: shop-system, path: /convert}", "{name: webhook-service, namespace: system}"), "--mode rotator -o json")
		require.Equal(t, code, out.code)
		require.Equal(t, code == command.ExitOK, strings.Contains(out.stdout, "never calls it"))
	}
}

func TestNotes(t *testing.T) {
	for want, c := range map[string]struct{ manifests, flags string }{
		`ServiceAccount "default"`:                 {sample(t, "chart", "      serviceAccountName: server\n", ""), "--mode rotator"},
		"automountServiceAccountToken":             {sample(t, "chart") + "---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: server}\nautomountServiceAccountToken: false", "--mode guard"},
		"use --mode inject":                        {sample(t, "chart"), "--mode guard"},
		"From Helm":                                {sample(t, "chart"), "--mode rotator"},
		"cert-controller":                          {sample(t, "chart") + secretManifest("shop-webhook-tls", ""), "--mode inject"},
		"hand it over":                             {sample(t, "scaffold"), "--mode rotator"},
		"set Keys":                                 {sample(t, "chart", chartSecret, "secret: {secretName: shop-webhook-tls, items: [{key: cert, path: tls.crt}]}"), "--mode inject"},
		"Add shop-webhook-service.shop-system.svc": {sample(t, "scaffold", "[shop-webhook-service.shop-system.svc]", "[SERVICE_NAME.SERVICE_NAMESPACE.svc]"), "--mode guard"},
		"Exclude it":                               {sample(t, "chart", chartRules, `rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: ["*"], resources: ["*"]}]`), "--mode rotator"},
	} {
		require.Contains(t, prose(pipe(t, c.manifests, c.flags+" -n shop").stdout), want)
	}
	require.Empty(t, planOf(t, sample(t, "scaffold"), "--mode guard").Notes)
}

// withEntry adds a Service and an entry that calls it.
func withEntry(t *testing.T, service, selector string) string {
	t.Helper()
	return sample(t, "chart", "webhooks:\n", fmt.Sprintf("webhooks:\n  - name: more.example.com\n    %s\n    clientConfig: {service: {name: %s, namespace: shop}}\n", chartRules, service)) +
		fmt.Sprintf("---\napiVersion: v1\nkind: Service\nmetadata: {name: %s}\nspec: {selector: %s, ports: [{port: 443, targetPort: https}]}\n", service, selector)
}

func TestServicesOfOneProgramShareItsCertificate(t *testing.T) {
	p := planOf(t, withEntry(t, "more", "{app: shop}"), "--mode rotator -n shop")
	require.Contains(t, p.Go, `Services: []types.NamespacedName{{Name: "more"}, {Name: "hooks"}},`)
	require.NotContains(t, p.Go, "Entries")
	requireFormatted(t, p.Go)
}

func TestEachProgramGetsOnlyItsOwnEntriesAndRights(t *testing.T) {
	manifests := withEntry(t, "audit", "{app: audit}") + `---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: audit}
spec: {template: {metadata: {labels: {app: audit}}, spec: {serviceAccountName: audit}}}
`
	servers := reportOf(t, manifests, "--mode rotator -n shop").Servers
	require.Len(t, servers, 2)
	require.Contains(t, servers[0].Go, `cabundle.ValidatingWebhook("shop").Entries("more.example.com"),`)
	require.NotRegexp(t, `apiservices|shop-webhook-tls|name: "server"`, servers[0].RBAC)
	require.Contains(t, servers[1].Go, `cabundle.ValidatingWebhook("shop").Entries("orders.shop.example.com"),`)
	require.NotContains(t, servers[1].RBAC, "audit")

	require.Equal(t, servers[0], planOf(t, manifests, "--mode rotator -n shop --service audit"))
	pipe(t, manifests, "--mode rotator -n shop --service none").requireRefusal(t, `a Service named "none"`)
	pipe(t, manifests, "--mode rotator -n shop --secret one").requireRefusal(t, "say with --service")
	shared := "---\napiVersion: cert-manager.io/v1\nkind: Certificate\nmetadata: {name: all}\nspec: {secretName: all, dnsNames: ['*.shop.svc']}"
	require.Contains(t, reportOf(t, manifests+shared, "--mode rotator -n shop").LeftOut[0], "each rotator needs its own")
}

func TestWhatIsLeftOutIsSaid(t *testing.T) {
	manifests := sample(t, "chart", "webhooks:\n", "webhooks:\n  - name: far.example.com\n    "+chartRules+"\n    clientConfig: {url: 'https://far.example.com'}\n")
	const want = `Left out: webhook "far.example.com" of ValidatingWebhookConfiguration "shop": it calls a URL`
	out := pipe(t, manifests, "--mode rotator -n shop")
	require.Equal(t, command.ExitProblem, out.code)
	require.Contains(t, out.stdout, want)
	require.Contains(t, pipe(t, manifests, "--mode rotator -n shop -o yaml").stderr, want)
}

func TestNamesStayText(t *testing.T) {
	const odd = `"a\"), os.Exit(1) //\n` + "```" + `\e[2J\u202e"`
	for _, name := range []string{"name: v1.stock.example.com", "serviceAccountName: server", "name: server\nspec"} {
		key, rest, _ := strings.Cut(name, " ")
		_, rest, _ = strings.Cut(rest, "\n")
		out := pipe(t, sample(t, "chart", name, key+" "+odd+"\n"+rest), "--mode rotator -n shop")
		out.requireRefusal(t, "Kubernetes would refuse")
		require.NotContains(t, out.stderr, "\n`")
	}

	// No rule limits these two before they are printed.
	manifests := strings.NewReplacer("name: tls", "name: "+odd, "name: orders.shop.example.com", "name: "+odd).Replace(withEntry(t, "gone", "{app: gone}"))
	text := pipe(t, manifests, "--mode rotator -n shop").stdout
	require.Equal(t, 6, strings.Count(text, "\n```"))
	require.False(t, strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' && r != '\t' }))
	code := planOf(t, manifests, "--mode rotator -n shop").Go
	require.Contains(t, code, `.Entries("a\"), os.Exit(1) //\n`)
	requireFormatted(t, code)
	require.Contains(t, text, code, "what is pasted is what was made")

	rbac := planOf(t, sample(t, "chart", "serviceAccountName: server", `serviceAccountName: "no"`), "--mode rotator -n shop --secret 1e3").RBAC
	require.Contains(t, rbac, `name: "no"`)
	require.Contains(t, rbac, `["1e3"]`)
}
