package guard_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

func (s *scene) rights(verbs ...string) testcluster.RBAC {
	return testcluster.RBAC{ClusterRules: []rbacv1.PolicyRule{{
		APIGroups: []string{"admissionregistration.k8s.io"}, Resources: []string{"validatingwebhookconfigurations"},
		ResourceNames: []string{s.Name}, Verbs: verbs,
	}}}
}

func (s *scene) runAs(verbs ...string) *testcluster.User {
	user, err := s.Cluster.User(s.t.Context(), s.rights(verbs...))
	require.NoError(s.t, err)
	s.config = user.Config
	return user
}

func TestReadinessNamesWhatItWaitsFor(t *testing.T) {
	s := newScene(t)
	user := s.runAs("watch")
	ca, files := s.issue("a")
	s.opts.Targets = append(s.opts.Targets, cabundle.MutatingWebhook("absent").Optional())
	r := s.start(files)
	rig.AwaitError(t, `cannot list resource "validatingwebhookconfigurations"`, r.ready)

	require.NoError(t, s.Cluster.Client.Delete(t.Context(), s.webhooks(s.Name)))
	require.NoError(t, user.Grant(t.Context(), s.rights("list", "watch")))
	rig.AwaitError(t, "ValidatingWebhookConfiguration/"+s.Name+" does not exist", r.ready)
	r.awaitWarning(s.Name + " does not exist")

	s.create(s.newWebhooks(s.Name, "webhook"))
	rig.AwaitError(t, "the bundle is empty", r.ready)
	s.setBundle(ca.CertPEM())
	r.awaitReady()
}

func TestNewNamesTheDeniedVerb(t *testing.T) {
	s := newScene(t)
	s.runAs("watch")
	cas, err := cabundle.New(s.config, cabundle.Options{Target: s.opts.Targets[0]})
	require.NoError(t, err)
	rig.Start(t, cas.Start)
	rig.AwaitError(t, "cannot list", func() error { return cas.Snapshot().LoadErr })
	require.ErrorContains(t, cas.Ready(nil), "cannot list")
}

func TestARefusalIsReportedOnceAndFailsNoReadiness(t *testing.T) {
	s := newScene(t)
	ca, files := s.issue("a")
	s.setBundle(ca.CertPEM())
	r := s.start(files).awaitReady()
	target := s.opts.Targets[0].String()
	assert.Empty(t, r.reports.Lines("warning"), "a normal start")

	for cause, bundle := range map[string][]byte{
		`unknown authority, "CN=a", while the bundle holds "CN=b"`: testcerts.NewCA("b").CertPEM(),
		"the bundle is empty":      nil,
		"holds no PEM certificate": []byte("Cg=="),
	} {
		s.setBundle(bundle)
		r.awaitWarning(target, `entry "webhook.livecert.test"`, cause)
		assert.Equal(t, []provider.Verdict{{Target: target}}, r.Snapshot().Verdicts)
		require.NoError(t, r.ready())

		s.setBundle(ca.CertPEM())
		r.awaitQuiet()
		assert.Equal(t, []provider.Verdict{{Target: target, Accepts: true}}, r.Snapshot().Verdicts)
	}
	r.stop()
	assert.Len(t, r.reports.Lines("would refuse"), 3)
	assert.Len(t, r.reports.Lines(`"msg"="A target no longer accepts the certificate" "error"=`), 3)
	assert.Len(t, r.reports.Lines("no longer need attention"), 3)
}

func TestARenewalIsServedAtOnceUnlessItWouldBeRefused(t *testing.T) {
	s := newScene(t)
	ca, files := s.issue("a")
	s.setBundle(ca.CertPEM())
	r := s.start(files).awaitReady()
	first := r.served()

	for cause, leaf := range map[string]*testcerts.Cert{
		"does not cover the host": ca.Leaf("other.svc"),
		"server auth":             ca.Issue(testcerts.Spec{Hosts: []string{s.host()}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}),
		"unknown authority":       testcerts.NewCA("b").Leaf(s.host()),
	} {
		r.mount(filesOf(ca, leaf))
		r.awaitWarning("is held back", cause)
		assert.Same(t, first, r.served())
		assert.True(t, r.Snapshot().Verdicts[0].Accepts)
	}
	renewal := ca.Leaf(s.host())
	r.mount(filesOf(ca, renewal))
	rig.AwaitTrue(t, "the renewal", func() bool { return r.served().Leaf.Equal(renewal.X509) })
}

func TestEntriesOfOtherServers(t *testing.T) {
	s := newScene(t)
	s.opts.Inject = true
	s.addEntry("theirs")
	ca, files := s.issue("a")

	r := s.start(filesOf(ca, ca.Leaf("misspelt.svc")))
	rig.AwaitError(t, "which call "+s.host(), r.ready)
	assert.Empty(t, s.bundle())

	r.mount(files)
	r.awaitReady().awaitWarning(`entry "theirs.livecert.test"`, "another server")
	assert.Empty(t, s.webhooks(s.Name).Webhooks[1].ClientConfig.CABundle)
	r.stop()
	assert.Len(t, r.reports.Lines("another server"), 1)
}

func TestLosingTheAPIServerChangesNothingThatIsServed(t *testing.T) {
	s := newScene(t)
	proxy := rig.Proxy(t, s.config)
	s.config, s.opts.Settle = proxy.Config, 100*time.Millisecond
	a, first := s.issue("a")
	b, second := s.issue("b")
	s.setBundle(a.CertPEM())
	r := s.start(first).awaitReady()

	proxy.Refuse()
	rig.AwaitTrue(t, "a watch error", func() bool { return r.Snapshot().WatchErr != nil })
	s.setBundle(testcerts.Bundle(a, b))
	r.mount(second)
	r.awaitWarning("is held back")
	assert.Equal(t, "a", r.issuer())
	require.NoError(t, r.ready())
	assert.NotEmpty(t, r.reports.Errors())

	require.NoError(t, proxy.Restore())
	r.awaitIssuer("b")
	r.awaitQuiet()
}

func TestANewPodIsNotReadyWithARenewalThatLostAHost(t *testing.T) {
	s := newScene(t)
	s.addEntry("second")
	ca, second := testcerts.NewCA("a"), "second."+s.Name+".svc"
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks[0].ClientConfig.CABundle, c.Webhooks[1].ClientConfig.CABundle = ca.CertPEM(), ca.CertPEM()
	})
	old := s.start(filesOf(ca, ca.Leaf(s.host(), second))).awaitReady()
	narrower := filesOf(ca, ca.Leaf(s.host()))
	old.mount(narrower)
	old.awaitWarning("is held back", second)

	fresh := s.start(narrower)
	rig.AwaitError(t, `(entry "second.livecert.test") trusts this server's CA, but calls "`+second, fresh.ready)
	require.ErrorContains(t, fresh.ready(), "Target.Entries")

	s.opts.Targets = []cabundle.Target{cabundle.ValidatingWebhook(s.Name).Entries("webhook.livecert.test")}
	s.start(narrower).awaitReady().awaitQuiet()
	require.Error(t, fresh.ready(), "it has had as long as the pod that knows its entries")

	fresh.mount(filesOf(ca, ca.Leaf(s.host(), second)))
	fresh.awaitReady()
}

func TestInjectWarnsOfNothingThatItCures(t *testing.T) {
	s := newScene(t)
	s.opts.Inject, s.opts.Settle = true, 200*time.Millisecond
	_, first := s.issue("a")
	_, second := s.issue("b")
	r := s.start(first).awaitReady()
	r.mount(second)
	r.awaitIssuer("b")
	r.stop()
	assert.Empty(t, r.reports.Lines(`"reason"=`))
}

func TestTheBundlesCopyOfTheCACounts(t *testing.T) {
	s := newScene(t)
	ca, files := s.issue("a")
	stale := ca.Reissue(ca, func(c *x509.Certificate) {
		c.NotBefore, c.NotAfter = time.Now().AddDate(-1, 0, 0), time.Now().Add(time.Hour)
	})
	s.setBundle(stale.CertPEM())
	r := s.start(files).awaitReady()
	r.awaitWarning(`the CA "CN=a" in `+s.opts.Targets[0].String(), "overdue")
	assert.Equal(t, provider.ReasonIssuerExpiring, r.Snapshot().Conditions[0].Reason)
	assert.Equal(t, stale.X509.NotAfter, r.Snapshot().Certificates[0].ChainNotAfter)
	assert.Equal(t, stale.X509.NotAfter, r.Snapshot().CANotAfter)

	s.setBundle(ca.CertPEM())
	r.awaitQuiet()
}

func TestARenewalThatIsNotBackdatedWaitsForSettle(t *testing.T) {
	s := newScene(t)
	s.opts.Settle = 3 * time.Second
	ca, files := s.issue("a")
	s.setBundle(ca.CertPEM())
	r := s.start(files).awaitReady()
	renewal := ca.Issue(testcerts.Spec{Hosts: []string{s.host()}, NotBefore: time.Now()})
	r.mount(filesOf(ca, renewal))
	rig.AwaitTrue(t, "the renewal", func() bool { return r.served().Leaf.Equal(renewal.X509) })
	assert.GreaterOrEqual(t, r.Snapshot().ChangedAt.Sub(renewal.X509.NotBefore), s.opts.Settle)
}
