package rotator_test

import (
	"context"
	"crypto/x509"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

func states(p provider.CertificateProvider) (states []provider.TargetState) {
	for _, target := range status(p).Targets {
		states = append(states, target.State)
	}
	return states
}

func (s *scene) awaitStates(p provider.CertificateProvider, want ...provider.TargetState) {
	s.t.Helper()
	await(s.t, "the targets' states", func() bool { return slices.Equal(states(p), want) })
}

func TestKeepsEveryOtherByteOfABundle(t *testing.T) {
	s := parallelScene(t, quickly)
	theirs := "# another signer\n" + string(testcerts.NewCA("another signer").CertPEM())
	s.setBundle([]byte(theirs))
	s.startReady(1)
	for range 5 {
		s.rotate()
	}
	assert.Equal(t, theirs+string(s.secret().Data["ca.crt"]), string(s.webhooks().Webhooks[0].ClientConfig.CABundle))
}

func TestTwoRotatorsShareATarget(t *testing.T) {
	s := parallelScene(t, quickly)
	s.startReady(1)
	s.options.Secret.Name = "second"
	second := s.startReady(1)
	second.stopped = true // It takes no part in the first one's rotation.
	s.rotate()
	second.stopped = false
	s.awaitDecisions()

	assert.ElementsMatch(t, []*x509.Certificate{s.signer(), second.Snapshot().CAs[0]}, s.bundle())
	assert.Equal(t, 2+2, s.writes(webhookResource))
}

func TestWritesOnlyCoveredEntries(t *testing.T) {
	s := parallelScene(t, quickly)
	s.editWebhooks(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks = append(c.Webhooks, entryFor(c, "theirs.livecert.test", "theirs"))
	})
	s.startReady(1).stop()
	assert.Len(t, s.bundle(), 1)
	assert.Empty(t, s.webhooks().Webhooks[1].ClientConfig.CABundle)

	s.options.Secret.Name, s.options.Service.Name = "stray", "stray"
	stray := s.start()
	s.awaitWarning(stray, "covers none of its webhook entries, which call "+s.host())
	await(t, "a certificate", func() bool { return leaf(stray) != nil })
	require.ErrorContains(t, stray.Ready(nil), "no required target has an entry for this server")
	require.ErrorContains(t, stray.Ready(nil), "covers none of its webhook entries")
	stray.stop()

	s.options.Targets[0] = s.options.Targets[0].Entries("theirs.livecert.test")
	s.awaitWarning(s.startReady(1), "which none of the certificates covers")
	assert.Len(t, s.bundle(), 1)
	assert.NotEmpty(t, s.webhooks().Webhooks[1].ClientConfig.CABundle)
}

// It is not parallel, so that the times it logs mean something.
func TestRepairs(t *testing.T) {
	s := newScene(t)
	s.startReady(3)
	ca := s.signer()
	for _, damage := range []struct {
		name string
		do   func()
	}{
		{"wiped bundle", func() { s.setBundle(nil) }},
		{"placeholder", func() { s.setBundle([]byte("\n")) }},
		{"recreated object", func() {
			s.delete(s.webhooks())
			s.create(testcluster.ValidatingWebhook(s.ns, serviceName, s.fleet.Port(), nil))
		}},
		{"new entry", func() {
			s.editWebhooks(func(c *admissionv1.ValidatingWebhookConfiguration) {
				entry := entryFor(c, "new.livecert.test", serviceName)
				entry.ClientConfig.CABundle = nil
				c.Webhooks = slices.Insert(c.Webhooks, 0, entry)
			})
		}},
	} {
		damage.do()
		began := time.Now()
		awaitEvery(t, 5*time.Millisecond, "the repair", func() bool { return holds(s.bundle(), ca) })
		t.Logf("%s: repaired in %s", damage.name, time.Since(began).Round(time.Millisecond))
	}
	await(t, "one write for each", func() bool { return s.writes(webhookResource) == 1+4 })
}

func TestBadTargetsDoNotStopTheOthers(t *testing.T) {
	s := parallelScene(t, quickly)
	s.apply(widgetCRD, s.ns)
	s.install(apiService + "  insecureSkipTLSVerify: true\n")
	s.serveAPIs()
	s.options.Targets = []cabundle.Target{cabundle.MutatingWebhook(s.ns), s.crdTarget(), s.apiTarget(), cabundle.ValidatingWebhook(s.ns)}
	r := s.start()

	s.awaitStates(r, provider.TargetMissing, provider.TargetUnusable, provider.TargetUnusable, provider.TargetInjected)
	for _, reason := range []string{"MutatingWebhookConfiguration/" + s.ns + " does not exist", "no conversion webhook", "insecureSkipTLSVerify"} {
		s.awaitWarning(r, reason)
	}
	s.awaitEvent(corev1.EventTypeWarning, "TargetMissing")
	s.awaitEvent(corev1.EventTypeWarning, "TargetUnusable")
	require.Len(t, s.bundle(), 1)
	s.awaitHealthy(r)
	s.rotate()
	s.rotateWith(rotator.RotateEmergencyAnnotation)

	for _, manifest := range []string{mutatingWebhook, convertedWidgetCRD, apiService} {
		s.install(manifest)
	}
	s.awaitStates(r, provider.TargetInjected, provider.TargetInjected, provider.TargetInjected, provider.TargetInjected)
}

// To delete a webhook configuration is the usual way out of a stuck webhook.
func TestDeletedTargetHoldsUpNeitherTheNextPodNorAnEmergency(t *testing.T) {
	s := parallelScene(t, func(o *rotator.Options) { o.Overlap = time.Hour })
	s.install(mutatingWebhook)
	s.options.Targets = append(s.options.Targets, cabundle.MutatingWebhook(s.ns))
	s.startReady(1).stop()
	s.delete(&admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: s.ns}})

	r := s.startReady(1)
	s.awaitWarning(r, "MutatingWebhookConfiguration/"+s.ns+" does not exist")
	s.admit()
	s.requireNoFailure(1)
	clear(s.loads)
	s.rotateWith(rotator.RotateEmergencyAnnotation)
}

func TestTargetThatIsNeverCalledHoldsUpNothing(t *testing.T) {
	s := parallelScene(t, quickly)
	s.editWebhooks(func(c *admissionv1.ValidatingWebhookConfiguration) { c.Webhooks[0].Rules = nil })
	s.refuseWrites(webhookResource, "", forbidden("not today"))
	r := s.startReady(1)
	s.awaitWarning(r, "is never called")
	s.rotate()

	s.intercept(nil)
	await(t, "it to be written when it can be", func() bool { return holds(s.bundle(), s.signer()) })
}

func TestOptionalTargets(t *testing.T) {
	s := parallelScene(t, quickly)
	s.options.Targets = append(s.options.Targets, cabundle.MutatingWebhook(s.ns).Optional(), cabundle.ExternalDataProvider(s.ns).Optional())
	r := s.startReady(1)
	s.rotate()
	s.awaitHealthy(r)
	s.awaitStates(r, provider.TargetInjected, provider.TargetMissing, provider.TargetMissing)
	assert.Empty(t, r.Snapshot().Warnings)

	s.install(mutatingWebhook)
	s.apply(providerCRD)
	s.install(dataProvider)
	s.awaitStates(r, provider.TargetInjected, provider.TargetInjected, provider.TargetInjected)
}

func TestProxys404IsNotAbsence(t *testing.T) {
	s := parallelScene(t, quickly)
	s.intercept(func(context.Context, testcluster.Request) *metav1.Status {
		return &metav1.Status{Code: http.StatusNotFound, Reason: metav1.StatusReasonNotFound, Message: "no route"}
	})
	r := s.start()
	s.awaitProblem(r, "get secret "+s.ns+"/tls: no route")
	s.awaitStates(r, provider.TargetFailed)
	assert.Zero(t, r.attempts("secrets"))
}

func TestWarnsOfAWebhookOnItsOwnSecret(t *testing.T) {
	s := parallelScene(t, quickly)
	r := s.startReady(1)
	s.editWebhooks(func(c *admissionv1.ValidatingWebhookConfiguration) {
		rule := &c.Webhooks[0].Rules[0]
		rule.Operations, rule.Resources = []admissionv1.OperationType{admissionv1.OperationAll}, []string{"secrets"}
	})
	s.awaitWarning(r, "may intercept writes to secret "+s.ns+"/tls")
	s.awaitEvent(corev1.EventTypeWarning, "WebhookInterceptsSecret")

	s.editWebhooks(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks[0].NamespaceSelector.MatchLabels["guarded"] = "yes"
	})
	await(t, "the warning to end", func() bool { return !strings.Contains(strings.Join(r.Snapshot().Warnings, ""), "intercept") })
}

func TestBlockedTargetHoldsUpTheRotation(t *testing.T) {
	s := parallelScene(t)
	r := s.startReady(3)
	s.admit()
	s.refuseWrites(webhookResource, "", forbidden("not today"))
	old := s.request(rotator.RotateAnnotation)

	s.awaitProblem(r, "the rotation waits until ValidatingWebhookConfiguration/"+s.ns)
	s.awaitProblem(r, "not today")
	s.awaitEvent(corev1.EventTypeWarning, "RotationWaiting")
	s.awaitRetries(r, webhookResource)
	require.Equal(t, provider.PhaseStaged, phaseOf(s.secret()))
	require.NoError(t, r.Ready(nil))

	s.intercept(nil)
	s.awaitReplaced(old)
	s.awaitHealthy(r)
	s.requireNoFailure(2)
}

func TestBlockedTargetGivesWayToExpiry(t *testing.T) {
	s := parallelScene(t, func(o *rotator.Options) {
		o.CALifetime, o.LeafLifetime, o.Overlap = 24*time.Second, time.Hour, 2*time.Second
	})
	r := s.startReady(1)
	old := s.signer()
	s.refuseWrites(webhookResource, "", forbidden("not today"))

	await(t, "promotion", func() bool { return leaf(r).CheckSignatureFrom(old) != nil })
	assert.LessOrEqual(t, time.Until(old.NotAfter), settle+2*time.Second, "it went ahead too early")
	s.awaitEvent(corev1.EventTypeWarning, "TargetFailed")
	s.intercept(nil)
	s.awaitReplaced(old)
	awaitNoError(t, func(ctx context.Context) error { return s.cluster.Admit(ctx, s.ns) })
}
