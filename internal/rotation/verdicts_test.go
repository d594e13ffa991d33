package rotation_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

const hooksName = "ValidatingWebhookConfiguration/hooks-0"

func TestFirstReadinessNeedsAnUnbrokenMoment(t *testing.T) {
	w, c := newWorld(t, 1), newConfig(1)
	c.ReadyAfter = time.Second
	r := w.replica(c)
	for range 3 {
		perform(r.look())
		require.Empty(t, r.plan.Conditions, "an orderly start gives no warning")
	}
	for range 5 {
		w.after(c.ReadyAfter-1, r)
		require.ErrorContains(t, r.memory.Served().NotReady, "without a break")
		require.LessOrEqual(t, r.plan.RequeueAfter, c.ReadyAfter)
		w.setBundle(0, testcerts.NewCA("rival").CertPEM())
		w.sync(r)
	}
	w.after(c.ReadyAfter, r)
	require.True(t, r.ready())
}

func TestRefusalIsReportedUntilItEnds(t *testing.T) {
	for cause, bundle := range map[string][]byte{
		"unknown authority":  testcerts.NewCA("rival").CertPEM(),
		"bundle is empty":    nil,
		"no PEM certificate": []byte("junk"),
	} {
		w, r := started(t, newConfig(1))
		w.targets[0].denied = true
		w.setBundle(0, bundle)
		w.sync(r)
		require.Contains(t, r.finding(provider.ReasonTargetRefuses), `entry "entry" of `+hooksName)
		require.Contains(t, r.finding(provider.ReasonTargetRefuses), cause)
		require.Equal(t, []provider.Verdict{{Target: hooksName}}, r.plan.Verdicts)
		require.True(t, r.ready())

		w.targets[0].denied = false
		w.sync(r)
		require.Empty(t, r.plan.Conditions)
		require.Equal(t, []provider.Verdict{{Target: hooksName, Accepts: true}}, r.plan.Verdicts)
	}
}

func TestTimeAloneRaisesARefusal(t *testing.T) {
	w, r := started(t, newConfig(1))
	w.denied[mainName] = true
	w.after(r.config.LeafLifetime, r)
	require.True(t, r.plan.Verdicts[0].Accepts)
	w.after(time.Second, r)
	require.False(t, r.plan.Verdicts[0].Accepts)
	require.Contains(t, r.finding(provider.ReasonTargetRefuses), "expired")
}

func TestEachEntryIsJudgedByItsOwnCertificate(t *testing.T) {
	w, r := started(t, withServerExtra(newConfig(1)))
	hooks := w.targets[0].object
	hooks.Bundles = append(hooks.Bundles, target.NewBundle("second", extraHost, hooks.Bundles[0].Data))
	w.sync(r)
	require.True(t, r.plan.Verdicts[0].Accepts)

	w.denied[extraName] = true
	w.after(r.config.LeafLifetime+time.Second, r)
	require.Contains(t, r.finding(provider.ReasonTargetRefuses), `entry "second"`)
	require.False(t, r.plan.Verdicts[0].Accepts)
}

func TestUncoveredEntryIsReportedUnlessRuledOut(t *testing.T) {
	hooks := newConfig(1).Targets[0]
	for name, test := range map[string]struct {
		spec              target.Spec
		reported, accepts bool
	}{
		"by host":   {hooks, true, true},
		"chosen":    {hooks.WithAllEntries(), true, false},
		"ruled out": {hooks.WithEntries([]string{"entry"}), false, true},
	} {
		t.Run(name, func(t *testing.T) {
			w, r := started(t, newConfig(1))
			object := w.targets[0].object
			object.Bundles = append(object.Bundles, target.NewBundle("second", extraHost, object.Bundles[0].Data))
			r.config.Targets[0] = test.spec
			r = w.replica(r.config)
			require.Empty(t, w.after(0, r))
			require.True(t, r.ready())
			require.Equal(t, test.accepts, r.plan.Verdicts[0].Accepts)
			if test.reported {
				require.Contains(t, r.finding(provider.ReasonHostNotCovered), `entry "second" of `+hooksName+` calls "`+extraHost)
			} else {
				require.Empty(t, r.plan.Conditions)
			}
		})
	}
}

func TestMissingTargets(t *testing.T) {
	_, r := started(t, newConfig(0))
	require.Contains(t, r.finding(provider.ReasonNoTargets), "Options.Targets")

	c := newConfig(1)
	c.Targets[0] = c.Targets[0].AsOptional()
	w, r := started(t, c)
	w.targets[0].object = nil
	w.sync(r)
	require.Empty(t, r.plan.Conditions, "an optional target may well be missing")
}

func TestRefusedSecretThatNoCallerAcceptsIsNotReady(t *testing.T) {
	ca := testcerts.NewCA("ca")
	for name, leaf := range map[string]*testcerts.Cert{
		"only the short name": ca.Leaf("hook", "hook.staging.svc"),
		"a client's":          ca.Issue(testcerts.Spec{Hosts: []string{host}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}),
	} {
		w, r := inherited(t, foreignData(ca, leaf, false))
		r.config.Main.Hosts = append(r.config.Main.Hosts, "hook")
		w.edit(mainName, func(s *corev1.Secret) { s.Immutable = ptr.To(true) })
		w.sync(r)
		require.False(t, r.ready(), name)
		require.False(t, r.plan.Verdicts[0].Accepts, name)
		require.Contains(t, r.finding(provider.ReasonTargetRefuses), hooksName, name)
	}
}
