package rotation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/rotator"
)

const (
	theSecret = "webhook-tls"
	// unusedGroup has no resources, so a webhook for it counts as called, and fails no request.
	unusedGroup = "nothing.livecert.test"
	brief       = 300 * time.Millisecond
)

var suite testcluster.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

// A scene is the fixture with an idle webhook configuration and a ConfigMap as targets.
type scene struct {
	*fixture.Namespace
	t          *testing.T
	cluster    *testcluster.Cluster
	namespace  string
	options    rotator.Options
	kubeconfig string
	intervals  intervals
	// ahead moves the commands' clock by that many nanoseconds.
	ahead atomic.Int64
}

func newScene(t *testing.T, settle, overlap time.Duration) *scene {
	t.Parallel()
	s := &scene{t: t, cluster: suite.Cluster(t), intervals: intervals{poll: brief / 6, explain: brief, giveUp: 2 * time.Minute}}
	s.Namespace = fixture.New(t, s.cluster, "hooks")
	s.namespace = s.Name
	s.create(s.NewIdleWebhooks())
	s.create(&corev1.ConfigMap{ObjectMeta: s.meta("trust")})
	s.options = rotator.Options{
		Secret: types.NamespacedName{Namespace: s.namespace, Name: theSecret}, Service: types.NamespacedName{Name: "hooks"},
		Targets: []cabundle.Target{cabundle.ValidatingWebhook(s.namespace), cabundle.ConfigMap(s.namespace, "trust", "ca.crt")},
		Settle:  settle, Overlap: overlap, Logger: funcr.New(func(string, string) {}, funcr.Options{}),
	}
	s.actAs(s.cluster.Config)
	return s
}

func (s *scene) meta(name string) metav1.ObjectMeta { return s.Meta(name) }

func (s *scene) hooks() string     { return "ValidatingWebhookConfiguration/" + s.namespace }
func (s *scene) configMap() string { return "ConfigMap/" + s.namespace + "/trust/ca.crt" }

func (s *scene) create(object client.Object) { s.Create(object) }

func (s *scene) actAs(cfg *rest.Config) {
	var err error
	s.kubeconfig, err = testcluster.WriteKubeconfig(cfg, s.t.TempDir())
	require.NoError(s.t, err)
}

func (s *scene) user(rules, clusterRules []rbacv1.PolicyRule) *rest.Config {
	user, err := s.cluster.User(s.t.Context(), testcluster.RBAC{Namespace: s.namespace, Rules: rules, ClusterRules: clusterRules})
	require.NoError(s.t, err)
	return user.Config
}

func allow(resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{resource}, Verbs: verbs}
}

// replica runs one, and returns once it is ready.
func (s *scene) replica(cfg *rest.Config) (stop func()) {
	s.t.Helper()
	certs, err := rotator.New(cfg, s.options)
	require.NoError(s.t, err)
	return fixture.Serve(s.t, certs)
}

// install leaves a steady Secret with no replica.
func (s *scene) install() { s.replica(s.cluster.Config)() }

func (s *scene) await(try func() error) {
	s.t.Helper()
	fixture.Await(s.t, func(context.Context) error { return try() })
}

func (s *scene) secret(name string) *corev1.Secret { return s.Secret(name) }

func (s *scene) patchSecret(patch string) {
	require.NoError(s.t, s.cluster.Client.Patch(s.t.Context(), &corev1.Secret{ObjectMeta: s.meta(theSecret)}, client.RawPatch(types.MergePatchType, []byte(patch))))
}

func (s *scene) webhooks() *admissionv1.ValidatingWebhookConfiguration { return s.Webhooks() }

func (s *scene) setBundle(bundle []byte) { s.SetBundle(bundle) }

// A run is the command, whose output can be read while it goes on.
type run struct {
	s         *scene
	interrupt context.CancelFunc
	ended     chan struct{}
	code      int

	mu     sync.Mutex
	output strings.Builder
}

func (r *run) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.Write(p)
}

func (r *run) raw() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.output.String()
}

// text undoes the wrapping of lines.
func (r *run) text() string { return strings.Join(strings.Fields(r.raw()), " ") }

func (s *scene) start(line string) *run {
	ctx, cancel := context.WithCancel(s.t.Context())
	r := &run{s: s, interrupt: cancel, ended: make(chan struct{})}
	args := append(strings.Fields("livecert "+line), "-n", s.namespace, "--kubeconfig", s.kubeconfig)
	now := func() time.Time { return time.Now().Add(time.Duration(s.ahead.Load())) }
	commands := []*cobra.Command{newStatus(now), newRotate(now, s.intervals)}
	go func() {
		defer close(r.ended)
		r.code = command.Main(ctx, args, r, r, commands...)
	}()
	return r
}

func (r *run) awaitText(want string) {
	r.s.t.Helper()
	r.s.await(func() error {
		if text := r.text(); !strings.Contains(text, want) {
			return fmt.Errorf("no %q in: %s", want, text)
		}
		return nil
	})
}

// exits waits for the end, and returns the text.
func (r *run) exits(code int) string {
	r.s.t.Helper()
	select {
	case <-r.ended:
	case <-time.After(3 * time.Minute):
		require.FailNow(r.s.t, "it is still running", r.raw())
	}
	require.Equal(r.s.t, code, r.code, r.raw())
	r.s.t.Log("\n" + r.raw())
	return r.text()
}

func (s *scene) status() (r report) {
	s.t.Helper()
	out := s.start("status -o json " + theSecret)
	<-out.ended
	require.NoError(s.t, json.Unmarshal([]byte(out.raw()), &r), out.raw())
	require.Equal(s.t, r.ExitCode(), out.code)
	return r
}

func (s *scene) awaitStatus(holds func(report) bool) (r report) {
	s.t.Helper()
	s.await(func() error {
		if r = s.status(); !holds(r) {
			time.Sleep(200 * time.Millisecond) // A report takes eight requests.
			return errors.New(command.JSON(r))
		}
		return nil
	})
	return r
}
