package setup

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

const (
	asRotator = "--mode rotator -n bank"
	asGuard   = "--mode guard -n bank"
	unseen    = "Nothing in the manifests fills the Secret, or the CA bundle of ValidatingWebhookConfiguration"
)

func manifest(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s}\n%s\n", apiVersion, kind, name, rest)
}

// deployment mounts secret at dir, unless secret is empty.
func deployment(name, secret, dir string, args ...string) string {
	mounts, volumes := "", ""
	if secret != "" {
		mounts = fmt.Sprintf("{name: pair, mountPath: %s}", dir)
		volumes = fmt.Sprintf("{name: pair, secret: {secretName: %s}}", secret)
	}
	return manifest("apps/v1", "Deployment", name, fmt.Sprintf(`spec:
  template:
    metadata: {labels: {run: %[1]s, owner: bank}}
    spec:
      serviceAccountName: %[1]s
      containers: [{name: app, args: [%s], ports: [{name: tls, containerPort: 10250}], volumeMounts: [%s]}]
      volumes: [%s]`, name, strings.Join(args, ", "), mounts, volumes))
}

func service(name, workload, targetPort string) string {
	return manifest("v1", "Service", name, fmt.Sprintf("spec: {selector: {run: %s, owner: bank}, ports: [{port: 443, targetPort: %s}]}", workload, targetPort))
}

func webhook(service string) string {
	return manifest("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", service, fmt.Sprintf(
		"webhooks: [{name: loans.example.com, clientConfig: {service: {name: %s}}, rules: [{apiGroups: [example.com], apiVersions: [v1], operations: [CREATE], resources: [loans]}]}]", service))
}

func apiService(service, more string) string {
	return manifest("apiregistration.k8s.io/v1", "APIService", "v1."+service+".example.com", fmt.Sprintf("spec: {service: {name: %s}, %s}", service, more))
}

func certificate(secret, host string) string {
	return manifest("cert-manager.io/v1", "Certificate", secret, fmt.Sprintf("spec: {secretName: %s, dnsNames: [%q]}", secret, host))
}

func job(args string) string {
	return manifest("batch/v1", "Job", "certgen", "spec: {template: {spec: {containers: [{args: ["+args+"]}]}}}")
}

// gate is a webhook server that mounts secret at dir.
func gate(secret, dir string) string {
	return deployment("gate", secret, dir) + service("gate", "gate", "tls") + webhook("gate")
}

func prose(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestTheSecretComesFromEvidence(t *testing.T) {
	leaf := base64.StdEncoding.EncodeToString(testcerts.NewCA("genCA").Leaf("gate.bank.svc").CertPEM())
	mounted := gate("x1", "/etc/pair")
	for name, manifests := range map[string]string{
		"a Certificate":                  gate("other", "/db") + certificate("x1", "gate.bank.svc"),
		"a wildcard":                     mounted + certificate("x1", "*.bank.svc"),
		"the mounted one of two":         mounted + certificate("x0", "gate.bank.svc") + certificate("x1", "gate.bank.svc"),
		"a certificate under any key":    mounted + secretManifest("x1", "data: {server.pem: "+leaf+"}"),
		"a Job":                          mounted + job(`"--host=gate,gate.bank.svc", --secret-name=x1`),
		"a Job with a variable":          mounted + job(`--host, "gate.$(POD_NAMESPACE).svc", --secret-name, x1`),
		"shipped empty":                  mounted + secretManifest("x1", ""),
		"shipped with blank values":      mounted + secretManifest("x1", `data: {tls.crt: "", tls.key: ""}`),
		"controller-runtime's directory": gate("x1", defaultCertDir+"/"),
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, "x1", planOf(t, manifests, asRotator).Secret)
			require.Equal(t, "x1", planOf(t, manifests, asGuard).Secret)
		})
	}
}

func TestWithoutEvidenceItListsTheMountsAndAsks(t *testing.T) {
	likely := gate("webhook-server-cert", "/webhook/certs")
	for _, manifests := range []string{
		likely,
		likely + certificate("webhook-server-cert", "database.bank.svc"),
		likely + job("--host=database.bank.svc, --secret-name=webhook-server-cert"),
		likely + job("--app=gate, --database=webhook-server-cert"),
		likely + job("--url=https://gate.bank.svc, --token=webhook-server-cert"),
		likely + deployment("teller", "", "", "--server=gate.bank.svc", "--token=webhook-server-cert"),
		likely + secretManifest("webhook-tls", ""),
		likely + secretManifest("webhook-server-cert", `stringData: {password: ""}`),
		likely + secretManifest("webhook-server-cert", "type: kubernetes.io/service-account-token"),
	} {
		out := pipe(t, manifests, asRotator)
		out.requireRefusal(t, `It mounts "webhook-server-cert" at "/webhook/certs"`)
		out.requireRefusal(t, "--service gate:443 --secret NAME")
	}
	two := gate("", "") + certificate("a", "gate.bank.svc") + certificate("b", "gate.bank.svc")
	pipe(t, two, asRotator).requireRefusal(t, `may be any of "a" (Certificate`)
}

func TestTheRotatorGetsANewNameOnlyWhereNothingIsMounted(t *testing.T) {
	p := planOf(t, gate("", ""), asRotator)
	require.Equal(t, "gate-livecert", p.Secret)
	require.Contains(t, p.Notes[0], unseen)
	pipe(t, gate("", ""), asGuard).requireRefusal(t, "--secret NAME")
}

func TestOneSecretOfThreeWorkloads(t *testing.T) {
	manifests := gate("common", "/pki") + deployment("chief", "common", "/pki", "--rotate-certs=true", "--cert-password=hunter2") +
		deployment("ledger", "common", "/pki") + service("ledger", "ledger", "tls") + apiService("ledger", "")
	pipe(t, manifests, asRotator).requireRefusal(t, `"common" at "/pki" (other users: Deployment "chief" (run with "--rotate-certs", "--cert-password"), Deployment "ledger")`)
	pipe(t, manifests, asRotator).requireRefusal(t, "would fight livecert")
	pipe(t, manifests, asRotator+" --secret common").requireRefusal(t, "gate:443, ledger:443")

	notes := planOf(t, manifests, asRotator+" --service gate:443 --secret common").Notes
	require.Regexp(t, unseen+".*would fight livecert.*switch it off", notes[0])
	require.Regexp(t, `^Deployment "chief" .*"--rotate-certs".* mounts the Secret too`, notes[1])
	require.NotContains(t, notes[1], "hunter2")
	require.Regexp(t, `Deployment "ledger" mounts the Secret too.*first give it a Secret of its own`, notes[2])
}

func TestAProgramThatTheManifestsDoNotShowIsPointedOut(t *testing.T) {
	manifests := gate("x1", "/pki") + secretManifest("x1", "")
	for mode, cure := range map[string]string{"guard": "It must stay", "inject": "what writes the bundles would fight", "rotator": "It would fight"} {
		require.Regexp(t, unseen+".*"+cure, planOf(t, manifests, "-n bank --mode "+mode).Notes[0])
	}
	issued := planOf(t, gate("x1", "/pki")+certificate("x1", "gate.bank.svc"), asRotator)
	require.Contains(t, issued.Notes[0], "Nothing in the manifests fills the CA bundle")
}

func TestAnIssuerThatIsADeploymentMustGo(t *testing.T) {
	// The Secret, the Service, the configuration and the server all have one name.
	manifests := gate("gate", "/pki") + secretManifest("gate", "")
	p := planOf(t, manifests+deployment("forge", "", "", "--service=gate", "--secret=gate"), asRotator)
	require.Equal(t, []string{`Deployment "forge", or the part of it that makes or injects the certificate`}, p.required())
	require.Empty(t, p.Notes)
	require.NotRegexp(t, `\[secrets\]\s+verbs: \[create\]`, p.RBAC)

	client := planOf(t, manifests+deployment("teller", "", "", "--call=gate"), asRotator)
	require.Empty(t, client.required(), "one word is not both the Secret and the Service")
}

func TestEveryOtherUserOfTheSecretIsListed(t *testing.T) {
	reference := func(kind, name, spec string) string { return manifest("example.com/v1", kind, name, "spec: "+spec) }
	manifests := gate("x1", "/pki") + job("--host=gate.bank.svc, --secret=x1") +
		deployment("inspector", "x1", "/pki") +
		reference("Scraper", "old", "{tls: [{ca: {secret: {name: x1, key: ca}}}]}") +
		reference("Scraper", "new", "{tls: [{ca: {secret: {name: x1, key: ca.crt}}}]}") +
		reference("Route", "far, namespace: edge", "{ref: {name: x1, namespace: bank}}") +
		reference("Copier", "far, namespace: edge", "{from: bank/x1}") +
		reference("Route", "namesake, namespace: edge", "{ref: {name: x1}}") +
		reference("Route", "longer", "{ref: x1-backup, selector: {app: x1}}")
	notes := planOf(t, manifests, asRotator).Notes
	require.Len(t, notes, 5)
	require.Regexp(t, `^Deployment "inspector" mounts the Secret too.*CA's key.*fills the Secret`, notes[0])
	require.Regexp(t, `^Scraper "old" names the Secret too. It reads the key "ca", .*ca\.crt`, notes[1])
	require.Equal(t, []string{`Scraper "new" names the Secret too.`, `Route "far" names the Secret too.`, `Copier "far" names the Secret too.`}, notes[2:])
}

func TestTwoPortsAreTwoServers(t *testing.T) {
	manifests := gate("x1", "/pki") + secretManifest("x1", "") + service("ledger", "gate", "7443") + apiService("ledger", "insecureSkipTLSVerify: true")
	out := pipe(t, manifests, asRotator)
	require.Equal(t, command.ExitProblem, out.code)
	require.Regexp(t, `^Left out: port 7443 of Deployment "gate".*--service ledger:443 --secret NAME.*# Deployment/gate, port 10250`, prose(out.stdout))
	require.NotContains(t, out.stdout, "insecureSkipTLSVerify")
	first := planOf(t, manifests, asRotator)
	require.Equal(t, []string{"ValidatingWebhookConfiguration/gate"}, first.Targets)
	issued := strings.Replace(manifests, secretManifest("x1", ""), certificate("x1", "gate.bank.svc"), 1)
	require.Contains(t, planOf(t, issued, asRotator).advice(), `Keep the volume "pair"`, "the other port may read it")

	second := planOf(t, manifests, asRotator+" --service ledger --secret x2")
	require.Contains(t, second.Remove[0].Why, "Port 7443 must first serve certs")
	require.Contains(t, second.advice(), "Mount an emptyDir at /var/run/livecert")
	require.Contains(t, first.RBAC, `"livecert.bank.gate"`)
	require.NotContains(t, second.RBAC, `"livecert.bank.gate"`, "applying one role would replace the other")

	byNumber := gate("", "") + service("side", "gate", "10250") + webhook("side")
	require.Equal(t, []string{"gate", "side"}, planOf(t, byNumber, asRotator).Services, "a port's name and its number are one port")
}

func TestAServiceThatLeadsToNoOneServerIsLeftOut(t *testing.T) {
	twin := strings.Replace(deployment("gate", "", ""), "{name: gate}", "{name: twin}", 1)
	pipe(t, gate("", "")+twin, asRotator).requireRefusal(t, `port 10250 of Deployment "twin": pass only one`)
	pipe(t, strings.Replace(gate("", ""), "port: 443", "port: 8443", 1), asRotator).requireRefusal(t, "it calls port 443")
}

func TestAServerWithoutAWebhookGetsAMirror(t *testing.T) {
	manifests := deployment("ledger", "ledger-pair", "/etc/pair", "--tls-cert-file=/etc/pair/tls.crt") + service("ledger", "ledger", "tls") +
		certificate("ledger-pair", "ledger.bank.svc") + apiService("ledger", "")
	p := planOf(t, manifests, asRotator)
	examples, err := os.ReadFile("../../../../test/kubebuilder/example_test.go")
	require.NoError(t, err)
	require.Contains(t, prose(string(examples)), prose("func Example_aggregatedAPI() { "+p.Go+" }"))
	for _, spec := range p.Imports {
		require.Contains(t, string(examples), "\t"+spec)
	}
	requireFormatted(t, p.Go)
	require.Regexp(t, `Make the volume "pair".* emptyDir.*Keep its mounts and any flag that points into "/etc/pair"`, p.advice())
	require.Equal(t, []string{`Certificate "ledger-pair"`}, p.required())
	require.NotContains(t, pipe(t, manifests, asRotator).stdout, "WithWebhookServer")
}

func TestAnEntryThatIsNeverCalledIsNoTarget(t *testing.T) {
	crd := func(versions string) string {
		return manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "loans.example.com",
			"spec: {versions: ["+versions+"], conversion: {strategy: Webhook, webhook: {clientConfig: {service: {name: gate}}}}}")
	}
	const stored = "{name: v1, served: true, storage: true}"
	manifests := gate("x1", defaultCertDir)
	for _, flags := range []string{asGuard, asRotator} {
		out := pipe(t, manifests+crd(stored), flags)
		require.Equal(t, command.ExitOK, out.code)
		require.Contains(t, prose(out.stdout), `CustomResourceDefinition "loans.example.com": the API server never calls it`)
		require.NotRegexp(t, "CRDConversion|customresourcedefinitions", out.stdout)
		require.Regexp(t, "(?s)CRDConversion.*customresourcedefinitions", pipe(t, manifests+crd(stored+", {name: v2, served: true}"), flags).stdout)
	}
}

func TestConfigurationsThatAreMadeAtRunTimeAreAskedFor(t *testing.T) {
	out := pipe(t, deployment("gate", "", "")+service("gate", "gate", "tls"), asRotator)
	out.requireRefusal(t, "at run time, pipe them in too (kubectl get validatingwebhookconfigurations")
	out.requireRefusal(t, "list the targets by hand")
}

func TestTheOutputGivesRulesAndGuessesAtNoFile(t *testing.T) {
	text := pipe(t, sample(t, "scaffold"), "--mode rotator").stdout
	require.Contains(t, prose(text), "before mgr.Start, and not in a goroutine")
	require.NotRegexp(t, "main.go|ENABLE_WEBHOOKS|config/", text)
	require.Regexp(t, "(?s)## Manifests.*## Go.*# RBAC.*\n  verbs: \\[get, list, watch, patch\\]\n.*```\n$", text)
}

func TestCRLsAreNeverTakenAway(t *testing.T) {
	advice := planOf(t, gate("x1", defaultCertDir)+secretManifest("x1", "stringData: {tls.crt: a, ca.crl: b}"), asRotator).advice()
	require.Contains(t, advice, `Remove the keys "tls.crt" of Secret "x1"`)
	require.NotContains(t, advice, "ca.crl")
}

func TestAliasesAreLimited(t *testing.T) {
	repeat := func(value string, times int) string {
		return manifest("v1", "ConfigMap", "big", "first: &a "+value+"\nrest: ["+strings.Repeat("*a,", times)+"]")
	}
	nested := "l0: &l0 []"
	for i := range 30 {
		nested += fmt.Sprintf("\nl%d: &l%[1]d [*l%d, *l%[2]d]", i+1, i)
	}
	long := strings.Repeat("x", 64<<10)
	for _, bomb := range []string{repeat(long, 20000), nested, "a: &a [*a]", strings.Repeat(repeat(long, 10), 30)} {
		pipe(t, bomb, asRotator).requireRefusal(t, "aliases (*name) expand to more than 16 MiB")
	}
	aliased := strings.NewReplacer("serviceAccountName: gate", "serviceAccountName: *me", "{run: gate, owner: bank}}", "{run: &me gate, owner: bank}}").Replace(gate("", ""))
	require.Equal(t, planOf(t, gate("", ""), asRotator), planOf(t, aliased, asRotator))
}

// The time for each server should be the same at every size.
func BenchmarkServers(b *testing.B) {
	for _, servers := range []int{10, 100, 1000, 10000} {
		var input strings.Builder
		for i := range servers {
			name := fmt.Sprint("s", i)
			input.WriteString(deployment(name, name, "/pki") + service(name, name, "tls") + webhook(name) + certificate(name, name+".bank.svc"))
		}
		b.Run(fmt.Sprint(servers), func(b *testing.B) {
			for b.Loop() {
				require.Equal(b, command.ExitOK, pipe(b, input.String(), asRotator).code)
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*servers), "µs/server")
		})
	}
}
