//go:build unix

package scale_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/crowd"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
)

var issuerNames = []string{"Guard", "rotator"}

// A countedReplica is one replica for a crowd, whose role lacks patch until grantPatch.
type countedReplica struct {
	provider.CertificateProvider
	tb       testing.TB
	user     *testcluster.User
	requests atomic.Int64
}

func webhookRule(verbs ...string) []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{{APIGroups: []string{"admissionregistration.k8s.io"}, Resources: []string{"validatingwebhookconfigurations"}, Verbs: verbs}}
}

func startWithoutPatch(tb testing.TB, c *crowd.Crowd, name string) *countedReplica {
	tb.Helper()
	cluster := suite.Cluster(tb)
	issuer, err := crowd.Guard(c.Namespace, c.Target, tb.TempDir())
	require.NoError(tb, err)
	if name == "rotator" {
		issuer = crowd.Rotator(c.Namespace, c.Target, cluster.Client)
	}
	r := &countedReplica{tb: tb}
	r.user, err = cluster.User(tb.Context(), testcluster.RBAC{
		Namespace:    c.Namespace,
		Rules:        []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get", "list", "watch", "create", "update"}}},
		ClusterRules: webhookRule("get", "list", "watch"),
	})
	require.NoError(tb, err)
	cfg := rest.CopyConfig(r.user.Config)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next, &r.requests} })
	r.CertificateProvider, err = issuer.Open(cfg, &conformance.Reports{})
	require.NoError(tb, err)
	fixture.Run(tb, r.Start)
	return r
}

// A counter leaves out Events, of which the recorder sends a bounded burst.
type counter struct {
	next http.RoundTripper
	n    *atomic.Int64
}

func (c counter) RoundTrip(r *http.Request) (*http.Response, error) {
	if !strings.Contains(r.URL.Path, "/events") {
		c.n.Add(1)
	}
	return c.next.RoundTrip(r)
}

// grantPatch adds a second role, so that the replica's watches are never denied.
func (r *countedReplica) grantPatch() {
	meta := metav1.ObjectMeta{Name: r.user.Name + "-patch"}
	admin := suite.Cluster(r.tb).Client
	require.NoError(r.tb, admin.Create(r.tb.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: webhookRule("patch")}))
	require.NoError(r.tb, admin.Create(r.tb.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: r.user.Name}},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
	}))
}

func (r *countedReplica) countConditions(reason provider.Reason) int {
	conditions := slices.Clone(r.Snapshot().Conditions)
	return len(slices.DeleteFunc(conditions, func(c provider.Condition) bool { return c.Reason != reason }))
}

func (r *countedReplica) awaitConditions(reason provider.Reason, want int) {
	fixture.Await(r.tb, func(context.Context) error {
		if have := r.countConditions(reason); have != want {
			return fmt.Errorf("%d conditions are %s, not %d", have, reason, want)
		}
		return nil
	})
}

func TestMissingPatchPermissionIsRetriedOnceForAllObjects(t *testing.T) {
	const objects = 100
	for _, name := range issuerNames {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := startWithoutPatch(t, crowd.Webhooks(t, suite.Cluster(t), objects), name)
			r.awaitConditions(provider.ReasonTargetFailed, objects)
			r.awaitConditions(provider.ReasonPermissionMissing, 1) // That takes ten seconds.
			assert.Less(t, r.requests.Load(), int64(60))

			r.grantPatch()
			fixture.AwaitReady(t, r)
			r.awaitConditions(provider.ReasonTargetFailed, 0)
			r.awaitConditions(provider.ReasonPermissionMissing, 0)
		})
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkIdleCost has one replica follow 100 or 1,000 objects, for a minute with no
// permission to patch them, and for a minute at rest after that has been granted. It
// measures once, whatever -benchtime says.
func BenchmarkIdleCost(b *testing.B) {
	for _, objects := range []int{100, 1000} {
		for _, name := range issuerNames {
			b.Run(fmt.Sprintf("objects=%d/impl=%s", objects, name), func(b *testing.B) {
				r := startWithoutPatch(b, crowd.Webhooks(b, suite.Cluster(b), objects), name)
				r.awaitConditions(provider.ReasonTargetFailed, objects)
				measureMinute := func(state string) {
					r.requests.Store(0)
					before := cpuTime(b)
					time.Sleep(time.Minute)
					b.ReportMetric(float64(r.requests.Load()), state+"-requests/min")
					b.ReportMetric(float64((cpuTime(b) - before).Milliseconds()), state+"-cpu-ms/min")
				}
				measureMinute("denied")

				r.grantPatch()
				granted := time.Now()
				fixture.Await(b, func(context.Context) error {
					if r.countConditions(provider.ReasonTargetFailed) == objects {
						return errors.New("no patch has been accepted")
					}
					return nil
				})
				b.ReportMetric(time.Since(granted).Seconds(), "grant-noticed-s")
				fixture.AwaitReady(b, r)
				r.awaitConditions(provider.ReasonPermissionMissing, 0)
				measureMinute("resting")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
