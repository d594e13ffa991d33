package rotator_test

import (
	"crypto/x509"
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

func TestSecretWithOtherDataIsLeftAloneUntilItIsHandedOver(t *testing.T) {
	t.Parallel()
	for kind, key := range map[corev1.SecretType]string{corev1.SecretTypeOpaque: "password", corev1.SecretTypeDockerConfigJson: corev1.DockerConfigJsonKey} {
		t.Run(key, func(t *testing.T) {
			s := parallelScene(t, quickly)
			s.create(&corev1.Secret{ObjectMeta: s.meta(secretName), Type: kind, Data: map[string][]byte{key: []byte(`{"auths":{}}`)}})
			r := s.start()
			s.awaitProblem(r, key)
			s.awaitEvent(corev1.EventTypeWarning, "SecretRefused")
			assert.Zero(t, r.attempts("secrets")+r.attempts(webhookResource))

			s.handOver(secretName)
			s.awaitHealthy(r)
			assert.Contains(t, s.secret().Data, key)

			// Whoever deletes the Secret does not get their data back.
			s.editSecret(func(secret *corev1.Secret) { secret.Data["ca.crl"] = testcerts.NewCA("partner").Revoke().PEM() })
			s.awaitDecisions()
			old := s.signer()
			s.deleteSecret()
			s.awaitReplaced(old)
			assert.NotContains(t, s.secret().Data, key)
			assert.Contains(t, s.secret().Data, "ca.crl")
		})
	}
}

func TestRootMayBePutBackAfterAnEmergency(t *testing.T) {
	s := parallelScene(t, quickly)
	root := testcerts.NewCA("company root")
	s.inherit(root)
	s.withTrustMap(root.X509)
	s.startReady(2)
	s.rotateEverywhere(rotator.RotateEmergencyAnnotation)
	await(t, "the ban to end", func() bool {
		var ledger struct{ Added map[string]any }
		require.NoError(t, json.Unmarshal(s.secret().Data["livecert-ledger.json"], &ledger))
		return len(ledger.Added) == 0
	})

	s.setTrusted(s.signer(), root.X509)
	s.rotateEverywhere(rotator.RotateAnnotation)
	assert.True(t, holds(s.trusted(), root.X509))
}

func TestEmergencyMakesCertgensPairWorthless(t *testing.T) {
	s := parallelScene(t, func(o *rotator.Options) { o.Overlap = time.Hour })
	ca := testcerts.NewCA("certgen")
	pair := ca.Leaf(s.host())
	s.create(&corev1.Secret{ObjectMeta: s.meta(secretName), Data: map[string][]byte{"ca": ca.CertPEM(), "cert": pair.CertPEM(), "key": pair.KeyPEM()}})
	s.setBundle(ca.CertPEM())
	r := s.startReady(1)
	require.Equal(t, pair.X509, leaf(r))

	s.rotateWith(rotator.RotateEmergencyAnnotation)
	assert.Equal(t, []*x509.Certificate{s.signer()}, s.bundle())
	assert.Equal(t, pair.CertPEM(), s.secret().Data["cert"])
	s.admit()
	s.requireNoFailure(1)
}

func (s *scene) rotateWith(annotation string) {
	s.t.Helper()
	s.awaitReplaced(s.request(annotation))
}

func TestEmergencyLeavesMountsOfExtraCertificatesTimeToFollow(t *testing.T) {
	const wait = 3 * time.Second
	s := parallelScene(t, quickly, withExtraCertificates, func(o *rotator.Options) { o.Overlap = wait })
	s.startReady(1)
	began := time.Now()
	s.rotateWith(rotator.RotateEmergencyAnnotation)
	assert.GreaterOrEqual(t, time.Since(began), 2*wait)
}

func TestOldIssuerComesBack(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		withKey    bool
		annotation string
	}{
		"with its key":       {true, rotator.RotateAnnotation},
		"as cert-manager":    {false, rotator.RotateAnnotation},
		"after an emergency": {true, rotator.RotateEmergencyAnnotation},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelScene(t, quickly)
			ca := testcerts.NewCA("old issuer")
			s.inherit(ca)
			s.handOver(secretName) // An emergency must void it.
			first := s.startReady(1)
			s.rotateWith(test.annotation)
			first.stop()

			pair := ca.Leaf(s.host())
			s.editSecret(func(secret *corev1.Secret) {
				maps.Copy(secret.Data, secretData(ca, pair))
				if test.withKey {
					secret.Data["ca.key"] = ca.KeyPEM()
				}
			})
			if !test.withKey {
				s.setBundle(ca.CertPEM())
			}
			r := s.start()
			if test.annotation == rotator.RotateEmergencyAnnotation {
				s.awaitProblem(r, "an emergency rotation retired")
				require.False(t, holds(s.bundle(), ca.X509))
				s.handOver(secretName)
			}
			s.awaitHealthy(r)
			if test.withKey {
				require.Equal(t, ca.X509, s.signer())
			} else {
				s.awaitReplaced(ca.X509)
			}

			s.setBundle(nil)
			await(t, "the repair", func() bool { return holds(s.bundle(), s.signer()) })
			s.rotate()
			assert.Equal(t, provider.PhaseSteady, status(r).Phase)
		})
	}
}

func TestSecretThatListsItsSignerAsRetiredHeals(t *testing.T) {
	s := parallelScene(t, quickly)
	ca := testcerts.NewCA("adopted twice")
	s.inherit(ca)
	s.startReady(1).stop()
	s.editSecret(func(secret *corev1.Secret) {
		var record map[string]any
		require.NoError(t, json.Unmarshal(secret.Data["livecert.json"], &record))
		record["retired"] = []any{record["signer"]}
		var err error
		secret.Data["livecert.json"], err = json.Marshal(record)
		require.NoError(t, err)
	})

	s.startReady(1)
	await(t, "the record to heal", func() bool {
		var record struct{ Retired []string }
		require.NoError(t, json.Unmarshal(s.secret().Data["livecert.json"], &record))
		return len(record.Retired) == 0
	})
	require.Equal(t, ca.X509, s.signer())
	s.rotate()
}

func TestLeafLifetimeHoldsUnderAnAdoptedCA(t *testing.T) {
	s := parallelScene(t, func(o *rotator.Options) { o.LeafLifetime = 24 * time.Hour })
	s.inherit(testcerts.NewCAFrom(testcerts.Spec{CommonName: "company root", NotAfter: time.Now().AddDate(5, 0, 0)}))
	r := s.startReady(1)
	require.NoError(t, leaf(r).VerifyHostname(serviceName), "it has been issued anew, with the Service's other names")
	assert.WithinDuration(t, time.Now().Add(24*time.Hour), leaf(r).NotAfter, waitLimit)
}

func TestRestoreOfAnEmptiedSecretBringsBackItsCRL(t *testing.T) {
	s := parallelScene(t, quickly)
	r := s.startReady(1)
	signer := s.signer()
	crl := testcerts.NewCA("partner").Revoke().PEM()
	s.editSecret(func(secret *corev1.Secret) { secret.Data["ca.crl"] = crl })
	await(t, "the CRL to be read", func() bool {
		return slices.ContainsFunc(r.Snapshot().Conditions, func(c provider.Condition) bool { return c.Reason == provider.ReasonCRLUnchecked })
	})

	s.editSecret(func(secret *corev1.Secret) {
		secret.Data = map[string][]byte{corev1.TLSCertKey: nil, corev1.TLSPrivateKeyKey: nil}
	})
	await(t, "the restore", func() bool { return len(s.secret().Data[corev1.TLSCertKey]) > 0 })
	assert.Equal(t, signer, s.signer())
	assert.Equal(t, crl, s.secret().Data["ca.crl"])
}

func TestOldCALeavesWhenAnotherIssuerReplacesTheWholeSecret(t *testing.T) {
	s := parallelScene(t, quickly)
	first := s.startReady(1)
	old := s.signer()
	first.stop()

	ca := testcerts.NewCA("another issuer")
	s.editSecret(func(secret *corev1.Secret) {
		secret.Data = secretData(ca, ca.Leaf(s.host()))
		secret.Data["ca.key"] = ca.KeyPEM()
	})
	s.awaitHealthy(s.start())
	await(t, "the old CA to leave", func() bool { return !holds(s.bundle(), old) })
	assert.True(t, holds(s.bundle(), ca.X509))
}
