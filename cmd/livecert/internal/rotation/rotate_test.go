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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

var phaseLine = regexp.MustCompile(`(?m)^\S+  (requested|queued|staged|promoted|steady|done|failed|stopped) `)

func (r *run) labels() string {
	var labels []string
	for _, match := range phaseLine.FindAllStringSubmatch(r.raw(), -1) {
		labels = append(labels, match[1])
	}
	return strings.Join(labels, " ")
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
			require.Equal(t, "requested staged promoted steady done", r.labels())
			require.Equal(t, !strings.Contains(flags, "-A"), strings.Contains(r.text(), "other namespaces"))
			require.NotContains(t, r.text(), "adopted")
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
	require.Equal(t, "requested queued promoted steady staged promoted steady done", r.labels())
	require.Equal(t, 3, s.status().Generation)
}

func TestRotateWaitsForABundleThatKeepsTheOldCA(t *testing.T) {
	s := newScene(t, brief, brief)
	s.replica(s.cluster.Config)
	copied := &corev1.ConfigMap{ObjectMeta: s.meta("copy"), Data: map[string]string{"roots": string(s.secret(theSecret).Data["ca.crt"])}}
	s.create(copied)

	r := s.start("rotate --wait " + theSecret)
	r.awaitText("the old CA is still in ConfigMap/" + s.namespace + "/copy/roots")
	require.Equal(t, "requested staged promoted steady", r.labels())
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

	s.patience.stuck = brief
	require.Contains(t, s.start("rotate --wait "+theSecret).exits(command.ExitProblem), ignored)
}

func TestRotatePassesOnWhatHoldsTheRotationUp(t *testing.T) {
	s := newScene(t, brief, brief)
	s.replica(s.cluster.Config)
	require.NoError(t, s.cluster.Client.Delete(t.Context(), &corev1.ConfigMap{ObjectMeta: s.meta("trust")}))
	r := s.start("rotate --wait " + theSecret)
	r.awaitText("RotationWaiting: the rotation waits until " + s.configMap())
	s.create(&corev1.ConfigMap{ObjectMeta: s.meta("trust")})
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

func TestAWaitThatIsOnScheduleNeedsNoTimeout(t *testing.T) {
	s := newScene(t, brief, time.Hour)
	s.replica(s.cluster.Config)
	s.patience.stuck = time.Minute
	secret, state, err := s.connect().request(t.Context(), rotator.RotateAnnotation)
	require.NoError(t, err)
	require.NotEmpty(t, secret.Annotations[rotator.RotateAnnotation])

	w := newWaiter(s.connect(), rotator.RotateAnnotation, state, s.patience, command.Invocation{Stdout: &run{}})
	s.awaitStatus(func(r report) bool { return r.Generation == 2 })
	w.take(change{secret: s.secret(theSecret)})
	w.changed = w.changed.Add(-time.Hour)
	require.False(t, w.isStuck())
	w.state.Rotation.Overdue = time.Now()
	require.True(t, w.isStuck())
}

func TestWhatHeldAnEarlierPhaseUpIsNotRepeated(t *testing.T) {
	s := newScene(t, brief, time.Hour)
	s.replica(s.cluster.Config)
	_, state, err := s.connect().request(t.Context(), rotator.RotateAnnotation)
	require.NoError(t, err)
	s.awaitStatus(func(r report) bool { return r.Generation == 2 })
	for _, reason := range []provider.Reason{provider.ReasonRotationWaiting, provider.ReasonTargetFailed} {
		s.create(&corev1.Event{
			ObjectMeta: s.meta(strings.ToLower(string(reason))), Source: corev1.EventSource{Component: "livecert"},
			InvolvedObject: corev1.ObjectReference{Kind: "Secret", Namespace: s.namespace, Name: theSecret},
			Type:           corev1.EventTypeWarning, Reason: string(reason), LastTimestamp: metav1.NewTime(time.Now().Add(-time.Minute)),
		})
	}

	out := &run{}
	w := newWaiter(s.connect(), rotator.RotateAnnotation, state, s.patience, command.Invocation{Stdout: out})
	w.take(change{secret: s.secret(theSecret)})
	w.changed, w.state.Rotation.At = time.Time{}, time.Time{}
	_, err = w.look(t.Context())
	require.NoError(t, err)
	require.Contains(t, out.text(), "TargetFailed")
	require.NotContains(t, out.text(), "RotationWaiting")
}

func (s *scene) connect() *cluster {
	where := location{connection: command.Connection{Kubeconfig: s.kubeconfig, Namespace: s.namespace}}
	c, err := where.connect(s.t.Context(), []string{theSecret})
	require.NoError(s.t, err)
	return c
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
	s.actAs(s.user([]rbacv1.PolicyRule{allow("secrets", "get", "patch", "watch")}, nil))
	require.Contains(t, s.start("rotate --wait "+theSecret).exits(command.ExitUnknown), "not every bundle can be read")
	s.actAs(s.user([]rbacv1.PolicyRule{allow("secrets", "get", "patch")}, nil))
	require.Contains(t, s.start("rotate --wait "+theSecret).exits(command.ExitUnknown), "the request was made, but cannot be followed")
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
		"status a -o yaml":               "unknown output format",
		"status a --request-timeout=-1s": "is negative",
		"rotate a --timeout 1m":          "needs --wait",
		"rotate a --wait --timeout=-1s":  "is negative",
		"rotate a":                       "/none",
	} {
		require.Contains(t, s.start(line).exits(command.ExitUnknown), want)
	}
}
