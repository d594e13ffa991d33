package guard_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/cachange"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

const (
	overlap    = 3 * time.Second
	annotation = "livecert/injected-cas"
)

func injectScene(t *testing.T) *scene {
	s := newScene(t)
	s.opts.Inject, s.opts.Settle, s.opts.Overlap = true, 200*time.Millisecond, overlap
	return s
}

func TestInjectRemovesTheOldCAThoughEveryPodRestarted(t *testing.T) {
	s := injectScene(t)
	s.runAs("get", "list", "watch", "patch")
	s.setBundle(testcerts.NewCA("theirs").CertPEM())
	_, first := s.issue("a")
	_, second := s.issue("b")
	r := s.start(first).awaitReady()

	dropped := time.Now()
	r.mount(second)
	r.awaitIssuer("b")
	r.stop()
	r = s.start(second)
	s.awaitNames("b theirs", s.bundle)
	assert.GreaterOrEqual(t, time.Since(dropped), overlap)
	r.awaitQuiet()
}

func TestInjectWritesNothingAtRest(t *testing.T) {
	s := injectScene(t)
	ca, files := s.issue("a")
	s.start(files).awaitReady()
	proxy := rig.Proxy(t, s.config)
	s.config = proxy.Config

	// Readiness takes a second, in which a write would have been sent.
	r := s.start(files).awaitReady()
	r.mount(filesOf(ca, ca.Leaf(s.host())))
	s.start(filesOf(ca, ca.Leaf(s.host()))).awaitReady()
	assert.Zero(t, proxy.Count(testcluster.Request.IsWrite))
}

func TestAStalePodThatBringsARemovedCABackIsReported(t *testing.T) {
	s := injectScene(t)
	_, first := s.issue("a")
	_, second := s.issue("b")
	current := s.start(first).awaitReady()
	current.mount(second)
	s.awaitNames("b", s.bundle)

	stale := s.start(first)
	stale.awaitKeepingA()
	current.awaitAKeptElsewhere()
	stale.awaitReady().stop()
	s.awaitNames("b", s.bundle)
	current.awaitQuiet()
}

func TestARollbackIsServedWithoutWaitingForOverlap(t *testing.T) {
	s := injectScene(t)
	s.opts.Overlap = 24 * time.Hour
	a, first := s.issue("a")
	_, second := s.issue("b")
	r := s.start(first).awaitReady()
	r.mount(second)
	s.awaitMark(a, true)

	// The mark may be about to fall due elsewhere, so the objection comes first.
	proxy := rig.Proxy(t, s.config)
	s.config = proxy.Config
	other := s.start(second).awaitReady()
	release := make(chan struct{})
	proxy.Intercept(func(ctx context.Context, request testcluster.Request) *metav1.Status {
		if request.Verb == "patch" {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return nil
	})
	other.mount(first)
	newcomer := s.start(first)
	rig.AwaitError(t, "marked for removal", newcomer.ready)
	rig.AwaitTrue(t, "both to object", func() bool {
		return proxy.Count(func(request testcluster.Request) bool { return request.Verb == "patch" }) >= 2
	})
	assert.Equal(t, "b", other.issuer())
	close(release)
	other.awaitIssuer("a")
	newcomer.awaitReady()
}

func TestInjectRestoresTheCAInUseToATargetThatWasDeleted(t *testing.T) {
	s := injectScene(t)
	_, first := s.issue("a")
	broken, _ := s.issueBroken("b")
	r := s.start(first).awaitReady()
	r.mount(broken)
	s.awaitNames("a b", s.bundle)
	require.NoError(t, s.Cluster.Client.Delete(t.Context(), s.webhooks(s.Name)))
	r.awaitCondition(provider.ReasonTargetMissing, s.Name)

	s.create(s.newWebhooks(s.Name, "webhook"))
	s.awaitNames("a b", s.bundle)
	r.awaitIssuer("a")
}

func TestInjectFollowsARollbackThatNoReplicaSaw(t *testing.T) {
	s := injectScene(t)
	_, first := s.issue("a")
	_, second := s.issue("b")
	r := s.start(first).awaitReady()
	r.mount(second)
	s.awaitNames("b", s.bundle)
	r.stop()

	s.start(first).awaitReady()
	s.awaitNames("a", s.bundle)
}

// outlastOverlap returns once a CA that is dropped now has been removed.
func (s *scene) outlastOverlap() {
	other := &scene{Namespace: s.Namespace, t: s.t, config: s.config, opts: s.opts}
	name := s.Name + "-timer-" + strings.ToLower(rand.Text())
	s.create(s.newWebhooks(name, "webhook"))
	other.opts.Targets = []cabundle.Target{cabundle.ValidatingWebhook(name)}
	_, first := s.issue("first")
	_, second := s.issue("second")
	r := other.start(first).awaitReady()
	defer r.stop()
	r.mount(second)
	s.awaitNames("second", func() []byte { return s.webhooks(name).Webhooks[0].ClientConfig.CABundle })
}

func TestInjectKeepsTheOldCAWhileTheNewCertificateIsRefused(t *testing.T) {
	for name, refused := range map[string]func(s *scene, old *testcerts.Cert) testfs.Files{
		"it lacks its intermediate": func(s *scene, _ *testcerts.Cert) testfs.Files {
			ca := testcerts.NewCA("b")
			leaf := ca.Intermediate("missing").Leaf(s.host())
			leaf.Chain = leaf.Chain[:1]
			return filesOf(ca, leaf)
		},
		"another target cannot be written": func(s *scene, old *testcerts.Cert) testfs.Files {
			s.create(&corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: "frozen"}, Immutable: ptr.To(true), Data: map[string]string{"ca.crt": string(old.CertPEM())},
			})
			s.opts.Targets = append(s.opts.Targets, cabundle.ConfigMap(s.Name, "frozen", "ca.crt"))
			_, files := s.issue("b")
			return files
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := injectScene(t)
			a, first := s.issue("a")
			second := refused(s, a)
			r := s.start(first).awaitReady()
			r.mount(second)
			s.awaitNames("a b", s.bundle)
			version, newcomer := s.webhooks(s.Name).ResourceVersion, s.start(second)
			s.outlastOverlap()
			require.Error(t, newcomer.ready())
			assert.Equal(t, version, s.webhooks(s.Name).ResourceVersion)

			s.setBundle(nil)
			s.awaitNames("a b", s.bundle)
			r.awaitIssuer("a")
		})
	}
}

func TestInjectFollowsAnEntryThatMovesToAnotherServer(t *testing.T) {
	s := injectScene(t)
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks = append(c.Webhooks, c.Webhooks[0])
		c.Webhooks[1].Name = "stays.livecert.test"
	})
	_, first := s.issue("a")
	_, second := s.issue("b")
	r := s.start(first).awaitReady()
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks[0].ClientConfig.Service.Name = "theirs"
	})
	r.mount(second)
	s.awaitNames("b", func() []byte { return s.webhooks(s.Name).Webhooks[1].ClientConfig.CABundle })
	assert.Equal(t, 1, strings.Count(s.webhooks(s.Name).Annotations[annotation], "stays.livecert.test"))
}

func TestInjectRepairsAndReportsAFight(t *testing.T) {
	s := injectScene(t)
	_, first := s.issue("a")
	_, second := s.issue("b")
	r := s.start(first).awaitReady()
	r.mount(second)
	r.awaitIssuer("b")

	// Only the record can tell that the old CA is ours to remove.
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) { c.Annotations = nil })
	s.awaitNames("b", s.bundle)

	rig.AwaitError(t, "another writer keeps undoing", func() error {
		s.setBundle(nil)
		s.awaitNames("b", s.bundle)
		return r.loadErr()
	})
	// OnError runs on a goroutine of its own, a moment after the snapshot shows the error.
	rig.AwaitTrue(t, "the error to reach OnError", func() bool { return len(r.reports.Errors()) > 0 })
	r.awaitQuiet()
}

func TestInjectNamesAMissingVerbBeforeItIsNeeded(t *testing.T) {
	s := injectScene(t)
	s.runAs("get", "list", "watch")
	ca, files := s.issue("a")
	r := s.start(files)
	rig.AwaitError(t, "does not allow patch", r.ready)
	s.setBundle(ca.CertPEM())
	require.ErrorContains(t, r.awaitReady().loadErr(), "does not allow patch")
}

func TestInjectNeedsACAUnlessTheCertificateIsSelfSigned(t *testing.T) {
	s := injectScene(t)
	start := func(leaf *testcerts.Cert) *replica {
		source, err := provider.Static(leaf.TLS())
		require.NoError(t, err)
		r := &replica{scene: s}
		r.guard(source)
		return r
	}
	rig.AwaitError(t, "no ca.crt", start(testcerts.NewCA("a").Leaf(s.host())).ready)
	start(testcerts.SelfSigned(testcerts.Spec{CommonName: "self", Hosts: []string{s.host()}})).awaitReady()
	assert.Equal(t, "self", names(s.bundle()))
}

func TestTwoServersShareABundleAtAFieldPath(t *testing.T) {
	s := injectScene(t)
	shared := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: "trust"}}
	s.create(shared)
	key := types.NamespacedName{Namespace: s.Name, Name: "trust"}
	s.opts.Targets = []cabundle.Target{cabundle.Field(corev1.SchemeGroupVersion.WithResource("secrets"), key, "data", "ca.crt")}
	bundle := func() []byte {
		require.NoError(t, s.Cluster.Client.Get(t.Context(), key, shared))
		return shared.Data["ca.crt"]
	}
	company, first := s.issue("company")
	_, second := s.issue("ours")
	ours, theirs := s.start(first).awaitReady(), s.start(filesOf(company, company.Leaf("theirs.svc"))).awaitReady()

	ours.mount(second)
	s.awaitNames("company ours", bundle)
	s.outlastOverlap()
	assert.Equal(t, "company ours", names(bundle()), "the other server still needs that CA")
	version := shared.ResourceVersion
	s.outlastOverlap()
	bundle()
	assert.Equal(t, version, shared.ResourceVersion, "two servers are not replicas that disagree")

	next := testcerts.NewCA("theirs")
	theirs.mount(filesOf(next, next.Leaf("theirs.svc")))
	s.awaitNames("ours theirs", bundle)
}

func TestInjectFollowsASelector(t *testing.T) {
	s := injectScene(t)
	s.opts.Targets = []cabundle.Target{cabundle.ValidatingWebhook("").Matching("scene=" + s.Name)}
	add := func(suffix, service string) func() []byte {
		config := s.newWebhooks(s.Name+suffix, service)
		config.Labels = map[string]string{"scene": s.Name}
		s.create(config)
		return func() []byte { return s.webhooks(config.Name).Webhooks[0].ClientConfig.CABundle }
	}
	_, first := s.issue("a")
	_, second := s.issue("b")
	r := s.start(first)
	rig.AwaitError(t, "matches no object", r.ready)
	foreign, early := add("-foreign", "theirs"), add("-early", "webhook")
	r.awaitReady()
	late := add("-late", "webhook")
	s.awaitNames("a", late)

	r.mount(second)
	s.awaitNames("b", early)
	s.awaitNames("b", late)
	assert.Empty(t, foreign())
	r.awaitWarning("-foreign is left to another server")
	assert.Len(t, r.Snapshot().Warnings, 1)
}

const conversionCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]ss.%[1]s.livecert.test}
spec:
  group: %[1]s.livecert.test
  scope: Namespaced
  names: {kind: K%[2]s, plural: %[2]ss}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: %[1]s, name: %[2]s}}}
`

func TestInjectWritesOnlyTheCRDsThatCallUs(t *testing.T) {
	s := injectScene(t)
	add := func(service string) func() []byte {
		applied, err := s.Cluster.Apply(t.Context(), fmt.Appendf(nil, conversionCRD, s.Name, service))
		require.NoError(t, err)
		s.opts.Targets = append(s.opts.Targets, cabundle.CRDConversion(applied[0].GetName()))
		return func() []byte {
			var crd apiextensionsv1.CustomResourceDefinition
			require.NoError(t, s.Cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(applied[0]), &crd))
			return crd.Spec.Conversion.Webhook.ClientConfig.CABundle
		}
	}
	ours := add("webhook")
	_, first := s.issue("a")
	_, second := s.issue("b")
	s.start(first).awaitReady().mount(second)
	s.awaitNames("b", ours)

	theirs := add("theirs")
	s.start(second).awaitReady().awaitWarning("which call theirs.")
	s.outlastOverlap()
	assert.Empty(t, theirs())
}

func TestInjectFollowsEachProviderOfAChain(t *testing.T) {
	s := newScene(t)
	s.opts.Inject, s.opts.Settle, s.opts.Overlap = true, 200*time.Millisecond, time.Second
	first := testcerts.NewCA("first")
	_, old := s.issue("a")
	_, renewed := s.issue("b")

	r := &replica{scene: s}
	var sources []provider.CertificateProvider
	for _, files := range []testfs.Files{filesOf(first, first.Leaf("other.test")), old} {
		r.volume = testfs.NewVolume(t.TempDir())
		r.mount(files)
		source, err := cachange.FromMount(cachange.Pod{Volume: r.volume})
		require.NoError(t, err)
		sources = append(sources, source)
	}
	chain, err := provider.Chain(sources...)
	require.NoError(t, err)
	r.guard(chain)
	r.awaitReady().mount(renewed)
	r.awaitIssuer("b")
	s.awaitNames("b first", s.bundle)
	r.awaitQuiet()
}

func TestAnOptionalTargetThatCannotBeReadKeepsNoCA(t *testing.T) {
	s := injectScene(t)
	s.runAs("get", "list", "watch", "patch")
	s.opts.Targets = append(s.opts.Targets, cabundle.MutatingWebhook(s.Name).Optional())
	_, old := s.issue("a")
	_, renewed := s.issue("b")

	r := s.start(old).awaitReady()
	rig.AwaitError(t, "denied", func() error { return r.Snapshot().WatchErr })
	r.mount(renewed)
	s.awaitNames("b", s.bundle)
}
