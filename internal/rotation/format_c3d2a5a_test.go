package rotation_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// This file holds Secrets as release c3d2a5a78d65 stored them, and must keep passing
// in every release. The JSON is that release's output. Keys cannot be committed, so
// each test makes its own certificates, and fills in $OLD, $NEW and $NOW.
const (
	releasedSchedule = `{"generation":%d,"phase":%q,"since":"$NOW","caLifetime":"8760h0m0s","leafLifetime":"720h0m0s","settle":"10s","overlap":"1h0m0s"}`

	releasedPromoted = `{"version":1,"signer":"$NEW","previous":["$OLD"],"generation":1,"epoch":"2JGHSNMF","requested":true,"handled":["235859fa43ac71f0"]}`
	releasedPruned   = `{"version":1,"signer":"$NEW","generation":1,"epoch":"2JGHSNMF","retired":["$OLD"],"handled":["235859fa43ac71f0"]}`

	releasedEmergencyPromoted = `{"version":1,"signer":"$NEW","previous":["$OLD"],"generation":1,"epoch":"BBSI2W5K","requested":true,"emergency":true,"handled":["7bba892ab514127b"]}`
	releasedEmergencyPruned   = `{"version":1,"signer":"$NEW","generation":1,"epoch":"BBSI2W5K","retired":["$OLD"],"handled":["7bba892ab514127b"]}`

	releasedAfterALoss = `{"version":1,"signer":"$NEW","generation":2,"epoch":"QRXL7KFI","handled":["235859fa43ac71f0"]}`

	// The bundle "ced73e567bc113f7" is the second target of withSharedBundle.
	releasedLedgerAdded   = `{"added":{"$OLD":{"ced73e567bc113f7":true}}}`
	releasedLedgerFound   = `{"added":{"$OLD":{"ced73e567bc113f7":false}}}`
	releasedLedgerRevoked = `{"added":{"$OLD":{"ced73e567bc113f7":false}},"revoked":["$OLD"]}`
	releasedLedgerLost    = `{"lost":["$OLD"],"searching":true}`

	releasedCheckpoint = `{"caHeld/dec3046a153b0e00":"1s","caHeld/f91d28525ed83f14":"1s","caPublished/b13425bde68c7057":"1s","previousUnused/f8421c18ed5667ab":"1s"}`
)

// releasedCA has the subject that the release gave its CAs.
func releasedCA(generation int, line string) *testcerts.Cert {
	ca := caLasting(time.Hour, 365*day)
	template := *ca.X509
	template.RawSubject = nil
	template.Subject = pkix.Name{
		CommonName: fmt.Sprintf("livecert CA %d JHUQLACY %s", generation, line), SerialNumber: strconv.Itoa(generation),
		Organization: []string{"livecert"}, OrganizationalUnit: []string{"shop/tls"},
	}
	issuer := &testcerts.Cert{X509: &template, Key: ca.Key}
	return issuer.Reissue(ca, func(c *x509.Certificate) { c.RawSubject, c.Subject = nil, template.Subject })
}

func TestSecretsOfReleaseC3d2a5aOpenWhole(t *testing.T) {
	const rotate, emergency = "livecert/rotate", "livecert/rotate-emergency"
	for name, test := range map[string]struct {
		record, ledger, request string
		phase                   provider.Phase
		// lost makes the old CA one of the rotator's own, and not an adopted one.
		lost bool
		// staysShared says whether the old CA is left in the bundle that others use.
		staysShared bool
	}{
		"promoted, the root was added": {record: releasedPromoted, ledger: releasedLedgerAdded, request: rotate, phase: provider.PhasePromoted},
		"promoted, the root was there": {record: releasedPromoted, ledger: releasedLedgerFound, request: rotate, phase: provider.PhasePromoted, staysShared: true},
		"pruned, the root was added":   {record: releasedPruned, ledger: releasedLedgerAdded, request: rotate, phase: provider.PhaseSteady},
		"pruned, the root was there":   {record: releasedPruned, ledger: releasedLedgerFound, request: rotate, phase: provider.PhaseSteady, staysShared: true},
		"promoted in an emergency":     {record: releasedEmergencyPromoted, ledger: releasedLedgerRevoked, request: emergency, phase: provider.PhasePromoted},
		"pruned in an emergency":       {record: releasedEmergencyPruned, ledger: releasedLedgerRevoked, request: emergency, phase: provider.PhaseSteady},
		"made anew after a loss":       {record: releasedAfterALoss, ledger: releasedLedgerLost, request: rotate, phase: provider.PhaseSteady, lost: true},
	} {
		t.Run(name, func(t *testing.T) {
			generation, old := 1, caLasting(day, 3650*day)
			if test.lost {
				generation, old = 2, releasedCA(1, "ATXF5NEE")
			}
			signer := releasedCA(generation, "_KHLW6GXD")
			leaf := signer.Issue(testcerts.Spec{Hosts: []string{host}, NotAfter: time.Now().Add(30 * day)})
			leaf.Chain = leaf.Chain[:1]

			w, r := withSharedBundle(t, signer.X509, old.X509)
			w.add(0, signer.X509, old.X509)
			fill := strings.NewReplacer("$OLD", id(old), "$NEW", id(signer), "$NOW", w.now().UTC().Format(time.RFC3339)).Replace
			data := map[string][]byte{
				"tls.crt": leaf.CertPEM(), "tls.key": leaf.KeyPEM(), "ca.crt": testcerts.Bundle(signer), "ca.key": signer.KeyPEM(),
				"livecert.json": []byte(fill(test.record)), "livecert-ledger.json": []byte(fill(test.ledger)),
			}
			if test.phase == provider.PhasePromoted {
				data["ca.crt"] = testcerts.Bundle(signer, old)
				data["livecert-checkpoint.json"] = []byte(releasedCheckpoint)
			}
			if test.record == releasedPromoted {
				cross := old.CrossSign(signer)
				data["cross.crt"], data["tls.crt"] = testcerts.Bundle(cross), testcerts.Bundle(leaf, cross)
			}
			w.edit(mainName, func(s *corev1.Secret) {
				s.Data = maps.Clone(data)
				s.Annotations = map[string]string{test.request: "1", "livecert/schedule": fill(fmt.Sprintf(releasedSchedule, generation, test.phase))}
			})

			inspection := w.inspect()
			require.False(t, inspection.Assumed)
			require.Empty(t, inspection.Pending)
			require.WithinDuration(t, w.now(), inspection.Since, 0)

			w.sync(r)
			require.Equal(t, data, w.secrets[mainName].Data, "opening it writes nothing")
			require.True(t, r.ready())
			require.Equal(t, test.phase, r.plan.Status.Phase)
			require.Equal(t, data["tls.crt"], r.leaf().CertPEM)
			require.Empty(t, r.finding(provider.ReasonUnknownAnnotation))

			w.idle(r)
			require.Equal(t, []*x509.Certificate{signer.X509}, w.bundle(0))
			wantShared := []*x509.Certificate{signer.X509}
			if test.staysShared {
				wantShared = append(wantShared, old.X509)
			}
			require.ElementsMatch(t, wantShared, w.bundle(1))
		})
	}
}
