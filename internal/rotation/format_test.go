package rotation_test

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// version1CA makes a CA as format version 1 has them. This file spells out that
// format without the package's help, and must keep passing in every release.
func version1CA(t *testing.T, generation int, key *ecdsa.PrivateKey, issuer *testcerts.Cert) *testcerts.Cert {
	template := &x509.Certificate{
		Subject: pkix.Name{
			CommonName: fmt.Sprintf("livecert CA %d ABCDEFGH", generation), SerialNumber: strconv.Itoa(generation),
			Organization: []string{"livecert"}, OrganizationalUnit: []string{"shop/tls"},
		},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(365 * day),
		IsCA: true, BasicConstraintsValid: true, MaxPathLen: 1, KeyUsage: x509.KeyUsageCertSign,
	}
	if issuer == nil {
		issuer = &testcerts.Cert{X509: template, Key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.X509, key.Public(), issuer.Key)
	require.NoError(t, err)
	cert, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return &testcerts.Cert{X509: cert, Key: key, Chain: []*x509.Certificate{cert}}
}

func newECDSAKey() *ecdsa.PrivateKey {
	key, _ := testcerts.NewKey(testcerts.ECDSA).(*ecdsa.PrivateKey)
	return key
}

func id(ca *testcerts.Cert) string { return fmt.Sprintf("%x", sha256.Sum256(ca.X509.Raw)) }

func TestFormatVersion1IsReadBackInEveryPhase(t *testing.T) {
	nextKey := newECDSAKey()
	old, next := version1CA(t, 6, newECDSAKey(), nil), version1CA(t, 7, nextKey, nil)
	cross, foreign, retired := version1CA(t, 7, nextKey, old), caLasting(900*day, 100*day), testcerts.NewCA("retired")
	leafOf := func(ca *testcerts.Cert) *testcerts.Cert {
		leaf := ca.Issue(testcerts.Spec{Hosts: []string{host}, NotAfter: time.Now().Add(30 * day)})
		leaf.Chain = leaf.Chain[:1]
		return leaf
	}
	digest := sha256.Sum256([]byte("livecert/rotate=done"))
	history := fmt.Sprintf(`"version":1,"generation":7,"epoch":"E","retired":[%q],"handled":["%x"]`, id(retired), digest[:8])

	type wait struct {
		after time.Duration
		step  rotation.Reason
	}
	for name, test := range map[string]struct {
		record          string
		cas             []*testcerts.Cert
		signer, staged  *testcerts.Cert
		issuer, crossed *testcerts.Cert
		phase           provider.Phase
		next            wait
	}{
		"steady": {
			record: fmt.Sprintf(`"signer":%q`, id(next)), cas: []*testcerts.Cert{next}, signer: next, issuer: next,
			phase: provider.PhaseSteady, next: wait{21 * day, issued},
		},
		"staged": {
			record: fmt.Sprintf(`"signer":%q,"next":%q,"requested":true`, id(old), id(next)),
			cas:    []*testcerts.Cert{old, next}, signer: old, staged: next, issuer: old,
			phase: provider.PhaseStaged, next: wait{10 * time.Second, promoted},
		},
		"promoted": {
			record: fmt.Sprintf(`"signer":%q,"previous":[%q],"deleted":true`, id(next), id(old)),
			cas:    []*testcerts.Cert{next, old}, signer: next, issuer: next, crossed: cross,
			phase: provider.PhasePromoted, next: wait{time.Hour, staged},
		},
		"promoted in an emergency": {
			record: fmt.Sprintf(`"signer":%q,"previous":[%q],"requested":true,"emergency":true`, id(next), id(old)),
			cas:    []*testcerts.Cert{next, old}, signer: next, issuer: next,
			phase: provider.PhasePromoted, next: wait{10 * time.Second, pruned},
		},
		"adopted with its key": {
			record: fmt.Sprintf(`"signer":%q,"adoptedAt":%q`, id(foreign), time.Now().UTC().Format(time.RFC3339)),
			cas:    []*testcerts.Cert{foreign}, signer: foreign, issuer: foreign,
			phase: provider.PhaseSteady, next: wait{day + time.Hour, staged},
		},
		"adopted without its key": {
			record: fmt.Sprintf(`"next":%q,"previous":[%q]`, id(next), id(foreign)),
			cas:    []*testcerts.Cert{foreign, next}, staged: next, issuer: foreign,
			phase: provider.PhaseStaged, next: wait{time.Hour, promoted},
		},
	} {
		t.Run(name, func(t *testing.T) {
			leaf, record := leafOf(test.issuer), "{"+test.record+","+history+"}"
			data := map[string][]byte{
				"tls.crt": leaf.CertPEM(), "tls.key": leaf.KeyPEM(), "ca.crt": testcerts.Bundle(test.cas...), "livecert.json": []byte(record),
			}
			if test.signer != nil {
				data["ca.key"] = test.signer.KeyPEM()
			}
			if test.staged != nil {
				data["next-ca.key"] = test.staged.KeyPEM()
			}
			if test.crossed != nil {
				data["cross.crt"], data["tls.crt"] = cross.CertPEM(), testcerts.Bundle(leaf, cross)
			}
			w, r := inherited(t, data)
			w.annotate("livecert/rotate", "done")
			w.setBundle(0, slices.Concat(retired.CertPEM(), data["ca.crt"]))

			require.Equal(t, reasons{injected}, w.after(0, r), "only the retired CA may be touched")
			require.Equal(t, test.phase, r.plan.Status.Phase)
			require.Equal(t, data["tls.crt"], r.leaf().CertPEM)

			// Writing it again gives the same keys and the same record.
			r.config.Labels = map[string]string{"force": "a-write"}
			require.Equal(t, reasons{updated}, w.after(0, r))
			rewritten := maps.Clone(w.secrets[mainName].Data)
			require.JSONEq(t, record, string(rewritten["livecert.json"]))
			rewritten["livecert.json"] = []byte(record)
			require.Equal(t, data, rewritten)

			require.Contains(t, w.after(test.next.after, r), test.next.step)
		})
	}
}

func TestWrittenSecretsHaveTheDocumentedKeys(t *testing.T) {
	for phase, more := range map[provider.Phase][]string{
		provider.PhaseSteady: nil, provider.PhaseStaged: {"next-ca.key"}, provider.PhasePromoted: {"cross.crt"},
	} {
		w, _ := inPhase(t, phase)
		secret := w.secrets[mainName]
		require.Equal(t, corev1.SecretTypeTLS, secret.Type)
		require.ElementsMatch(t, append(more, "tls.crt", "tls.key", "ca.crt", "ca.key", "livecert.json"), slices.Collect(maps.Keys(secret.Data)))
		var record struct{ Version int }
		require.NoError(t, json.Unmarshal(secret.Data["livecert.json"], &record))
		require.Equal(t, 1, record.Version)
		require.Equal(t, w.state().Signer.Cert(), newConfig(0).ReadMain(secret).CAs[0], "the signer comes first")
	}
}
