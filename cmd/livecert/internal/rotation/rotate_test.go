package rotation

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

var phaseLine = regexp.MustCompile(`(?m)^\S+  (requested|queued|staged|promoted|steady|done|failed|stopped) `)

// requirePhases compares the labels of the lines with want. A poll can miss a
// short phase, so those in brackets may be absent.
func (r *run) requirePhases(want string) {
	r.s.t.Helper()
	var labels string
	for _, match := range phaseLine.FindAllStringSubmatch(r.raw(), -1) {
		labels += match[1] + " "
	}
	require.Regexp(r.s.t, "^"+strings.NewReplacer("[", "(", "] ", " )?").Replace(want+" ")+"$", labels)
}

// actAsDocumented takes the roles from the manual.
func (s *scene) actAsDocumented() {
	page, err := os.ReadFile("../../../../docs/status.md")
	require.NoError(s.t, err)
	roles := regexp.MustCompile("(?s)```yaml\r?\n(.*?)```").FindSubmatch(page)[1]
	objects, err := s.cluster.Apply(s.t.Context(), []byte(strings.NewReplacer("shop", s.namespace, "livecert-status", s.namespace).Replace(string(roles))))
	require.NoError(s.t, err)
	var role rbacv1.Role
	var clusterRole rbacv1.ClusterRole
	require.NoError(s.t, s.cluster.Client.Scheme().Convert(objects[0], &role, nil))
	require.NoError(s.t, s.cluster.Client.Scheme().Convert(objects[1], &clusterRole, nil))
	s.actAs(s.user(role.Rules, clusterRole.Rules))
}

func TestRotateWaitsUntilTheOldCAIsGone(t *testing.T) {
	for flags, overlap := range map[string]time.Duration{"--wait": brief, "--wait --emergency -A": time.Hour} {
		t.Run(flags, func(t *testing.T) {
			s := newScene(t, brief, overlap)
			s.replica(s.cluster.Config)
			s.actAsDocumented()
			old := s.secret(theSecret).Data["ca.crt"]

			r := s.start("rotate " + theSecret + " " + flags)
			require.Contains(t, r.exits(command.ExitOK), "objects found: 2")
			r.requirePhases("requested [staged] [promoted] steady done")
			require.Equal(t, !strings.Contains(flags, "-A"), strings.Contains(r.text(), "other namespaces"))
			require.NotRegexp(t, "does not wait for|another CA|overdue", r.text())
			require.NotContains(t, string(s.webhooks().Webhooks[0].ClientConfig.CABundle), string(old))
			require.Equal(t, "ok", s.status().Status)
		})
	}
}

func TestRotateWaitsForItsOwnRotationBehindAnother(t *testing.T) {
	s := newScene(t, time.Hour, brief)
	stop := s.replica(s.cluster.Config)
	s.start("rotate " + theSecret).exits(command.ExitOK)
	s.awaitStatus(func(r report) bool { return r.Phase == provider.PhaseStaged })
	stop()

	r := s.start("rotate --wait " + theSecret)
	r.awaitText("queued")
	s.options.Settle = brief
	s.replica(s.cluster.Config)
	r.exits(command.ExitOK)
	r.requirePhases("requested queued [promoted] [steady] [staged] [promoted] steady done")
	require.Equal(t, 3, s.status().Generation)
}

func TestRotateWaitsForABundleThatKeepsTheOldCA(t *testing.T) {
	s := newScene(t, brief, brief)
	s.replica(s.cluster.Config)
	copied := &corev1.ConfigMap{ObjectMeta: s.meta("copy"), Data: map[string]string{"roots": string(s.secret(theSecret).Data["ca.crt"])}}
	s.create(copied)

	r := s.start("rotate --wait " + theSecret)
	r.awaitText("the old CA is still in ConfigMap/" + s.namespace + "/copy/roots")
	r.requirePhases("requested [staged] [promoted] steady")
	require.NoError(t, s.cluster.Client.Delete(t.Context(), copied))
	r.exits(command.ExitOK)
}

func TestRotateSaysSoIfNoReplicaTakesTheRequestUp(t *testing.T) {
	const ignored = "no replica has taken the request up"
	s := newScene(t, brief, brief)
	s.install()
	require.Regexp(t, "gave up waiting.*"+ignored, s.start("rotate --wait --timeout 500ms "+theSecret).exits(command.ExitProblem))

	r := s.start("rotate --wait --timeout 1h " + theSecret)
	r.awaitText(ignored)
	s.patchSecret(`{"metadata":{"annotations":{"livecert/rotate":null}}}`)
	require.Contains(t, r.exits(command.ExitProblem), "was removed before")

	s.intervals.giveUp = brief
	require.Contains(t, s.start("rotate --wait "+theSecret).exits(command.ExitProblem), ignored)
}

func TestRotatePassesOnWhatHoldsTheRotationUp(t *testing.T) {
	s := newScene(t, brief, brief)
	s.install()
	// This replica may not patch the webhook configuration.
	s.replica(s.user([]rbacv1.PolicyRule{allow("*", "*")}, []rbacv1.PolicyRule{allow("validatingwebhookconfigurations", "get", "list", "watch")}))
	r := s.start("rotate --wait " + theSecret)
	r.awaitText("RotationWaiting: the rotation waits until " + s.hooks())
	r.awaitText(s.hooks() + " has not followed the Secret")
	s.replica(s.cluster.Config)
	r.exits(command.ExitOK)
}

func TestAnInterruptStopsTheWaitingAndNotTheRotation(t *testing.T) {
	s := newScene(t, brief, brief)
	s.install()
	r := s.start("rotate --wait " + theSecret)
	r.awaitText("requested")
	r.interrupt()
	require.Contains(t, r.exits(exitInterrupted), "the rotation goes on")

	s.replica(s.cluster.Config)
	s.awaitStatus(func(r report) bool { return r.Generation == 2 && r.Phase == provider.PhaseSteady })
}

func TestRotateOutlastsALostConnection(t *testing.T) {
	s := newScene(t, brief, brief)
	s.install()
	proxy, err := testcluster.NewProxy(s.cluster.Config)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	s.actAs(proxy.Config)
	r := s.start("rotate --wait " + theSecret)
	r.awaitText("no replica has taken")

	proxy.Refuse()
	s.replica(s.cluster.Config)
	s.actAs(s.cluster.Config)
	s.awaitStatus(func(r report) bool { return r.Generation == 2 && r.Phase == provider.PhaseSteady })
	require.NoError(t, proxy.Restore())
	r.exits(command.ExitOK)
}

func TestRotateDoesNotClaimWhatItCannotSee(t *testing.T) {
	s := newScene(t, brief, brief)
	s.replica(s.cluster.Config)
	s.actAs(s.user([]rbacv1.PolicyRule{allow("secrets", "get", "patch")}, nil))
	require.Contains(t, s.start("rotate --wait "+theSecret).exits(command.ExitUnknown), "not every bundle can be read")
	require.Contains(t, s.start("rotate "+theSecret).exits(command.ExitOK), "warning list validatingwebhookconfigurations")
}

func TestASecretThatIsNotTheRotatorsIsRefusedWithNoWrite(t *testing.T) {
	s := newScene(t, brief, brief)
	s.options.Certificates = []rotator.Certificate{{Secret: s.options.Secret, DNSNames: []string{"extra.example.com"}}}
	s.options.Certificates[0].Secret.Name = "extra"
	s.install()
	cert := testcerts.NewCA("other").Leaf()
	pair := map[string][]byte{"tls.crt": cert.CertPEM(), "tls.key": cert.KeyPEM()}
	managed := &corev1.Secret{ObjectMeta: s.meta("managed"), Data: pair}
	managed.Annotations = map[string]string{"cert-manager.io/certificate-name": "hooks"}
	s.create(managed)
	s.create(&corev1.Secret{ObjectMeta: s.meta("foreign"), Data: pair})
	s.create(&corev1.Secret{ObjectMeta: s.meta("empty")})

	for name, why := range map[string]string{
		"managed": "cert-manager manages it", "foreign": "it has no livecert.json", "empty": "it is empty",
		"extra": fmt.Sprintf(`it holds an extra certificate, whose CA is in secret "%s/%s"`, s.namespace, theSecret),
	} {
		before := s.secret(name)
		for _, line := range []string{"status ", "rotate --emergency --wait "} {
			require.Contains(t, s.start(line+name).exits(command.ExitUnknown), fmt.Sprintf("secret %s/%s: %s", s.namespace, name, why))
		}
		require.Equal(t, before, s.secret(name))
	}
	require.Contains(t, s.start("rotate absent").exits(command.ExitUnknown), `"absent" not found`)
}

func TestWrongUsage(t *testing.T) {
	s := &scene{t: t, namespace: "shop", kubeconfig: "/none"}
	for line, want := range map[string]string{
		"status":                         "name one Secret",
		"rotate a b":                     "name one Secret",
		"status shop/a":                  "a namespace goes after -n",
		"status a -o wide":               "unknown output format",
		"status a --request-timeout=-1s": "is negative",
		"rotate a --timeout 1m":          "needs --wait",
		"rotate a --wait --timeout=-1s":  "is negative",
		"rotate a":                       "/none",
	} {
		require.Contains(t, s.start(line).exits(command.ExitUnknown), want)
	}
}
