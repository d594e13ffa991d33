package rotator_test

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"slices"
	"strconv"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

const webhookResource = "validatingwebhookconfigurations"

func (s *scene) meta(name string) metav1.ObjectMeta { return s.Meta(name) }

func (s *scene) create(object client.Object) { s.Create(object) }

func (s *scene) delete(object client.Object) {
	s.t.Helper()
	require.NoError(s.t, s.cluster.Client.Delete(s.t.Context(), object))
}

func (s *scene) apply(format string, args ...any) {
	s.t.Helper()
	awaitNoError(s.t, func(ctx context.Context) error { // A new CRD is not served at once.
		_, err := s.cluster.Apply(ctx, fmt.Appendf(nil, format, args...))
		return err
	})
}

// secretNamed returns an empty Secret if there is none.
func (s *scene) secretNamed(name string) *corev1.Secret {
	s.t.Helper()
	secret := &corev1.Secret{}
	require.NoError(s.t, client.IgnoreNotFound(s.cluster.Client.Get(s.t.Context(), types.NamespacedName{Namespace: s.ns, Name: name}, secret)))
	return secret
}

func (s *scene) secret() *corev1.Secret {
	s.t.Helper()
	return s.secretNamed(secretName)
}

func (s *scene) editSecret(edit func(*corev1.Secret)) {
	s.t.Helper()
	s.editSecretNamed(secretName, edit)
}

func (s *scene) editSecretNamed(name string, edit func(*corev1.Secret)) {
	s.t.Helper()
	awaitNoError(s.t, func(ctx context.Context) error {
		secret := s.secretNamed(name)
		edit(secret)
		return s.cluster.Client.Update(ctx, secret)
	})
}

func phaseOf(secret *corev1.Secret) provider.Phase {
	switch {
	case len(secret.Data["next-ca.key"]) > 0:
		return provider.PhaseStaged
	case len(parse(secret.Data["ca.crt"])) > 1:
		return provider.PhasePromoted
	default:
		return provider.PhaseSteady
	}
}

// signer is the first CA of the Secret.
func (s *scene) signer() *x509.Certificate {
	s.t.Helper()
	cas := parse(s.secret().Data["ca.crt"])
	require.NotEmpty(s.t, cas)
	return cas[0]
}

func (s *scene) webhooks() *admissionv1.ValidatingWebhookConfiguration { return s.Webhooks() }

func (s *scene) editWebhooks(edit func(*admissionv1.ValidatingWebhookConfiguration)) {
	s.EditWebhooks(edit)
}

// mark changes the webhook configuration in a way that calls for no write.
func (s *scene) mark() {
	s.t.Helper()
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"mark":%q}}}`, rand.Text())
	require.NoError(s.t, s.cluster.Client.Patch(s.t.Context(), s.webhooks(), client.RawPatch(types.MergePatchType, patch)))
}

func (s *scene) setBundle(bundle []byte) { s.SetBundle(bundle) }

// bundle is that of the first webhook entry.
func (s *scene) bundle() []*x509.Certificate { return parse(s.Bundle()) }

// entryFor copies the first webhook entry, to call another Service.
func entryFor(config *admissionv1.ValidatingWebhookConfiguration, name, service string) admissionv1.ValidatingWebhook {
	entry := *config.Webhooks[0].DeepCopy()
	entry.Name, entry.ClientConfig.Service.Name = name, service
	return entry
}

// request sets an annotation as kubectl does, and returns the CA to be replaced.
func (s *scene) request(annotation string) *x509.Certificate {
	s.t.Helper()
	old := s.signer()
	s.requests++
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, annotation, strconv.Itoa(s.requests))
	require.NoError(s.t, s.cluster.Client.Patch(s.t.Context(), &corev1.Secret{ObjectMeta: s.meta(secretName)}, client.RawPatch(types.MergePatchType, patch)))
	return old
}

func (s *scene) rotate() {
	s.t.Helper()
	s.awaitReplaced(s.request(rotator.RotateAnnotation))
}

// awaitReplaced waits until old is gone from the bundle and from every replica,
// and under load, until each has had a handshake with its successor.
func (s *scene) awaitReplaced(old *x509.Certificate) {
	s.t.Helper()
	for _, r := range s.running() {
		await(s.t, "a replica to leave "+old.Subject.CommonName, func() bool {
			return status(r).Phase == provider.PhaseSteady && !holds(r.Snapshot().CAs, old) && leaf(r).CheckSignatureFrom(old) != nil &&
				(len(s.loads) == 0 || r.server.Issuer() == leaf(r).Issuer.CommonName)
		})
	}
	await(s.t, "the bundle to lose "+old.Subject.CommonName, func() bool { return !holds(s.bundle(), old) })
}

func (s *scene) awaitPhase(phase provider.Phase) {
	s.t.Helper()
	for _, r := range s.running() {
		await(s.t, "phase "+string(phase), func() bool { return status(r).Phase == phase })
	}
}

// freezeIn keeps a rotation from leaving the phase that frozen names.
func (s *scene) freezeIn(frozen func() provider.Phase) {
	s.holdSecretWrites(func(ctx context.Context) bool {
		secret, err := s.cluster.Clientset.CoreV1().Secrets(s.ns).Get(ctx, secretName, metav1.GetOptions{})
		return err != nil || phaseOf(secret) == frozen()
	})
}

func (s *scene) events() []corev1.Event {
	s.t.Helper()
	list, err := s.cluster.Clientset.CoreV1().Events(s.ns).List(s.t.Context(), metav1.ListOptions{})
	require.NoError(s.t, err)
	return list.Items
}

func (s *scene) awaitEvent(kind, reason string) {
	s.t.Helper()
	await(s.t, "the Event "+reason, func() bool {
		return slices.ContainsFunc(s.events(), func(e corev1.Event) bool { return e.Type == kind && e.Reason == reason })
	})
}
