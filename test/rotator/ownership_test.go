package rotator_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

func TestAnotherIssuersSecretIsServedUntilItIsHandedOver(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		annotations map[string]string
		owners      []metav1.OwnerReference
		cure        string
	}{
		"cert-manager": {annotations: map[string]string{"cert-manager.io/certificate-name": "hook"}, cure: `delete Certificate "hook"`},
		"service-ca": {
			annotations: map[string]string{"service.beta.openshift.io/originating-service-name": "hook"},
			cure:        `serving-cert-secret-name from Service "hook"`,
		},
		"a controller": {
			owners: []metav1.OwnerReference{{APIVersion: "external-secrets.io/v1", Kind: "ExternalSecret", Name: "hook", UID: "1", Controller: ptr.To(true)}},
			cure:   "ExternalSecret/hook",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t)
			ca := testcerts.NewCA("theirs")
			secret := &corev1.Secret{ObjectMeta: s.meta(secretName), Data: secretData(ca, ca.Leaf(s.host()))}
			secret.Annotations, secret.OwnerReferences = c.annotations, c.owners
			s.create(secret)
			s.setBundle(ca.CertPEM())

			r := s.startReady(1)
			s.admit()
			s.awaitProblem(r, c.cure)
			s.awaitProblem(r, "cabundle.Guard")
			renewed := ca.Leaf(s.host())
			s.editSecret(func(secret *corev1.Secret) { secret.Data = secretData(ca, renewed) })
			await(t, "the issuer's renewal", func() bool { return leaf(r).Equal(renewed.X509) })
			assert.Zero(t, s.writes("secrets")+s.writes(webhookResource))

			s.editSecret(func(secret *corev1.Secret) { secret.Annotations, secret.OwnerReferences = nil, nil })
			s.awaitReplaced(ca.X509)
			s.awaitHealthy(r)
			s.requireNoFailure(2)
		})
	}
}

func TestADroppedCAIsOutWhileAnotherIssuersPairIsBroken(t *testing.T) {
	s := parallelScene(t)
	ca, partner := testcerts.NewCA("theirs"), testcerts.NewCA("partner")
	secret := &corev1.Secret{ObjectMeta: s.meta(secretName), Data: secretData(ca, ca.Leaf(s.host()))}
	secret.Annotations, secret.Data["ca.crt"] = map[string]string{"cert-manager.io/certificate-name": "hook"}, testcerts.Bundle(ca, partner)
	s.create(secret)
	s.setBundle(ca.CertPEM())
	r := s.startReady(1)
	require.True(t, holds(r.Snapshot().CAs, partner.X509))

	s.editSecret(func(secret *corev1.Secret) {
		secret.Data["ca.crt"], secret.Data["tls.crt"] = ca.CertPEM(), ca.Leaf(s.host()).CertPEM()
	})
	await(t, "the partner's CA to go", func() bool { return !holds(r.Snapshot().CAs, partner.X509) })
	s.admit()
	s.requireNoFailure(1)
}

// A parent operator may control the Secrets and leave the filling to us, and
// service-ca leaves its mark on one that it has let go.
func TestMarksDoNotCountOnOurOwnCertificates(t *testing.T) {
	t.Parallel()
	for name, mark := range map[string]func(*corev1.Secret){
		"a controller": func(secret *corev1.Secret) {
			secret.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Shop", Name: "shop", UID: "1", Controller: ptr.To(true)}}
		},
		"service-ca": func(secret *corev1.Secret) {
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, "service.beta.openshift.io/originating-service-name", "hook")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, quickly, withExtraCertificates)
			adopted := certControllerData(t, s.host())
			s.predecessor(adopted, adopted["ca.crt"]).Stop()
			extra := &corev1.Secret{ObjectMeta: s.meta("client")}
			mark(extra)
			s.create(extra)
			s.startReady(1).stop()
			s.editSecret(mark)

			r := s.startReady(1)
			s.awaitHealthy(r)
			s.rotate()
			require.NoError(t, parse(s.secretNamed("client").Data["tls.crt"])[0].CheckSignatureFrom(s.signer()))
			assert.Empty(t, r.Errors())
		})
	}
}
