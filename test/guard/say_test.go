package guard_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

// Deleting a configuration is the usual way out of a stuck webhook.
func TestAPodReplacesAnotherThoughOneOfTwoConfigurationsWasDeleted(t *testing.T) {
	d := newDeployment(t)
	second := d.newWebhooks(d.Name+"-second", "webhook")
	d.create(second)
	d.opts.Targets = append(d.opts.Targets, cabundle.ValidatingWebhook(second.Name))
	_, first := d.issue("a")
	_, renewed := d.issue("b")
	old := d.pod(first)

	require.NoError(t, d.Cluster.Client.Delete(t.Context(), second))
	next := d.pod(renewed)
	old.stop()
	next.awaitCondition(provider.ReasonTargetMissing, second.Name)
	require.NoError(t, next.loadErr())
	d.awaitNames("b", d.bundle)
	d.requireNoFailure()
}

func TestAnOptionalWebhookThatExistsIsProtected(t *testing.T) {
	d := newDeployment(t)
	d.opts.Inject = false
	required := d.newWebhooks(d.Name+"-required", "webhook")
	a, first := d.issue("a")
	b, renewed := d.issue("b")
	required.Webhooks[0].ClientConfig.CABundle = testcerts.Bundle(a, b)
	d.create(required)
	d.opts.Targets = []cabundle.Target{cabundle.ValidatingWebhook(required.Name), cabundle.ValidatingWebhook(d.Name).Optional()}
	d.setBundle(a.CertPEM())
	r := d.pod(first)

	r.mount(renewed)
	r.awaitWarning("is held back", "/"+d.Name+" (entry")
	rig.AwaitError(t, "unknown authority", d.start(renewed).ready)
	require.NoError(t, d.Admit(t.Context()))

	d.setBundle(testcerts.Bundle(a, b))
	r.awaitIssuer("b")
	d.requireNoFailure()
}

func TestAnOptionalTargetThatCannotBeWrittenHoldsNothingUp(t *testing.T) {
	s := injectScene(t)
	s.create(&corev1.ConfigMap{ObjectMeta: s.Meta("frozen"), Immutable: ptr.To(true)})
	s.opts.Targets = append(s.opts.Targets, cabundle.ConfigMap(s.Name, "frozen", "ca.crt").Optional())
	_, first := s.issue("a")
	_, renewed := s.issue("b")

	r := s.start(first).awaitReady()
	r.awaitCondition(provider.ReasonTargetFailed, "frozen")
	r.mount(renewed)
	s.awaitNames("b", s.bundle)
}

func TestAnOptionalWebhookThatMayNotBePatchedHoldsNothingUp(t *testing.T) {
	s := injectScene(t)
	forbidden := s.newWebhooks(s.Name+"-forbidden", "webhook")
	s.create(forbidden)
	rights := s.rights("get", "list", "watch", "patch")
	readOnly := s.rights("get", "list", "watch").ClusterRules[0]
	readOnly.ResourceNames = []string{forbidden.Name}
	rights.ClusterRules = append(rights.ClusterRules, readOnly)
	user, err := s.Cluster.User(t.Context(), rights)
	require.NoError(t, err)
	s.config = user.Config
	s.opts.Targets = append(s.opts.Targets, cabundle.ValidatingWebhook(forbidden.Name).Optional())
	_, first := s.issue("a")
	_, renewed := s.issue("b")

	r := s.start(first).awaitReady()
	r.awaitCondition(provider.ReasonPermissionMissing, forbidden.Name)
	r.mount(renewed)
	s.awaitNames("b", s.bundle)
}

func TestACRDWithOneVersionHasNoSayUntilItGetsASecond(t *testing.T) {
	s := newScene(t)
	twoVersions := fmt.Appendf(nil, conversionCRD, s.Name, "webhook")
	applied, err := s.Cluster.Apply(t.Context(), bytes.Replace(twoVersions, []byte("- {name: v2"), []byte("# "), 1))
	require.NoError(t, err)
	crd := cabundle.CRDConversion(applied[0].GetName())
	s.opts.Targets = append(s.opts.Targets, crd)
	ca, files := s.issue("a")
	s.setBundle(ca.CertPEM())

	r := s.start(files).awaitReady()
	assert.Contains(t, rig.AwaitReason(t, r, provider.ReasonTargetUnusable).Message, "is never called, since the CRD has only one version")
	assert.Len(t, r.Snapshot().Conditions, 1)

	_, err = s.Cluster.Apply(t.Context(), twoVersions)
	require.NoError(t, err)
	r.awaitCondition(provider.ReasonTargetRefuses, crd.String())
	rig.AwaitError(t, crd.String()+" would refuse", s.start(files).ready)
}

func TestAnEntryThatIsNeverCalledIsStillWritten(t *testing.T) {
	s := injectScene(t)
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) { c.Webhooks[0].Rules = nil })
	_, first := s.issue("a")
	_, renewed := s.issue("b")
	r := s.start(first).awaitReady()
	r.awaitWarning("is never called, since it has no rules")
	s.awaitNames("a", s.bundle)
	r.mount(renewed)
	s.awaitNames("b", s.bundle)
}

func TestAPodWhoseRequiredTargetsAreAllMisspeltIsNotReady(t *testing.T) {
	s := injectScene(t)
	s.create(s.newWebhooks(s.Name+"-theirs", "theirs"))
	s.opts.Targets = []cabundle.Target{
		cabundle.ValidatingWebhook(s.Name + "-misspelt"),
		cabundle.ValidatingWebhook(s.Name + "-theirs"),
		cabundle.ValidatingWebhook(s.Name).Optional(),
	}
	_, files := s.issue("a")
	r := s.start(files)
	s.awaitNames("a", s.bundle)
	err := rig.CatchError(t, "no required target has an entry for this server", r.ready)
	require.ErrorContains(t, err, "-misspelt does not exist")
	require.ErrorContains(t, err, "which call theirs.")

	s.create(s.newWebhooks(s.Name+"-misspelt", "webhook"))
	r.awaitReady()
}

func TestInjectKeepsEveryOtherByteOfABundle(t *testing.T) {
	const unparsable = "-----BEGIN CERTIFICATE-----\nbm90IGZvciBHbw==\n-----END CERTIFICATE-----\n"
	theirs := "# The company's root\r\n" + string(testcerts.NewCA("theirs").CertPEM()) + "# For the Java clients\n" + unparsable

	s := injectScene(t)
	s.setBundle([]byte(theirs))
	shared := &corev1.ConfigMap{ObjectMeta: s.Meta("trust"), Data: map[string]string{"ca.crt": theirs}}
	s.create(shared)
	applied, err := s.Cluster.Apply(t.Context(), fmt.Appendf(nil, conversionCRD, s.Name, "webhook"))
	require.NoError(t, err)
	crd := &apiextensionsv1.CustomResourceDefinition{}
	require.NoError(t, s.Cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(applied[0]), crd))
	patch := client.MergeFrom(crd.DeepCopy())
	crd.Spec.Conversion.Webhook.ClientConfig.CABundle = []byte(theirs)
	require.NoError(t, s.Cluster.Client.Patch(t.Context(), crd, patch))
	s.opts.Targets = append(s.opts.Targets, cabundle.ConfigMap(s.Name, "trust", "ca.crt"), cabundle.CRDConversion(crd.Name))

	_, first := s.issue("a")
	b, renewed := s.issue("b")
	s.start(first).awaitReady().mount(renewed)
	inConfigMap := func() []byte {
		require.NoError(t, s.Cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(shared), shared))
		return []byte(shared.Data["ca.crt"])
	}
	inCRD := func() []byte {
		require.NoError(t, s.Cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(crd), crd))
		return crd.Spec.Conversion.Webhook.ClientConfig.CABundle
	}
	for _, bundle := range []func() []byte{s.bundle, inConfigMap, inCRD} {
		s.awaitNames("b theirs", bundle)
		assert.Equal(t, theirs+string(b.CertPEM()), string(bundle()))
	}
}

func TestInjectLeavesAloneWhatIsNoBundle(t *testing.T) {
	s := injectScene(t)
	s.setBundle([]byte("a placeholder"))
	settings := &corev1.ConfigMap{
		ObjectMeta: s.Meta("settings"),
		Data:       map[string]string{"config.yaml": "password: hunter2\n", "ca.crt": string(testcerts.NewCA("theirs").CertPEM())},
	}
	s.create(settings)
	s.opts.Targets = append(s.opts.Targets,
		cabundle.ConfigMap(s.Name, "settings", "config.yaml"),
		cabundle.Field(corev1.SchemeGroupVersion.WithResource("configmaps"), client.ObjectKeyFromObject(settings), "data", "ca.crt"))
	ca, files := s.issue("a")

	r := s.start(files).awaitReady()
	r.awaitWarning("data.config.yaml holds text with no PEM in it")
	r.awaitWarning("data.ca.crt holds PEM that is not in base64", "PlainPEM()")
	assert.Equal(t, string(ca.CertPEM()), string(s.bundle()))
	assert.Empty(t, r.reports.Lines("hunter2"))
	version := settings.ResourceVersion
	require.NoError(t, s.Cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(settings), settings))
	assert.Equal(t, version, settings.ResourceVersion)
}
