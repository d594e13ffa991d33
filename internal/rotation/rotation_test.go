package rotation_test

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

const (
	created  = rotation.ReasonCreated
	adopted  = rotation.ReasonAdopted
	restored = rotation.ReasonRestored
	staged   = rotation.ReasonStaged
	promoted = rotation.ReasonPromoted
	pruned   = rotation.ReasonPruned
	issued   = rotation.ReasonIssued
	updated  = rotation.ReasonSecretUpdated
	injected = rotation.ReasonInjected
	noted    = rotation.ReasonLedger
)

type reasons = []rotation.Reason

// started returns a world in which one replica has finished a cold start.
func started(t *testing.T, c *rotation.Config) (*world, *replica) {
	w := newWorld(t, len(c.Targets))
	r := w.replica(c)
	w.sync(r)
	require.True(t, r.ready())
	return w, r
}

// rotate requests a rotation and sees it through.
func (w *world) rotate(replicas ...*replica) {
	w.annotate(format.RotateAnnotation, w.nextVersion())
	c := replicas[0].config
	for _, wait := range []time.Duration{0, c.Settle, c.Overlap} {
		w.after(wait, replicas...)
	}
	require.Equal(w.t, provider.PhaseSteady, w.state().Phase())
}

func TestRacingReplicasMakeTheSameWritesAsOne(t *testing.T) {
	for _, n := range []int{1, 3, 50} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			w, c := newWorld(t, 2), newConfig(2)
			var all []*replica
			for range n {
				all = append(all, w.replica(c))
			}
			require.Equal(t, reasons{created, injected, injected}, w.after(0, all...))
			for _, r := range all {
				require.True(t, r.ready(), "Settle must not delay the first start")
				require.Equal(t, w.state().Leaf.CertPEM, r.leaf().CertPEM)
			}
			require.Empty(t, w.after(19*day, all...))

			w.annotate(format.RotateAnnotation, "1")
			require.Equal(t, reasons{staged, injected, injected}, w.after(0, all...))
			require.Empty(t, w.after(c.Settle-1, all...))
			require.Equal(t, reasons{promoted}, w.after(1, all...))
			require.Empty(t, w.after(c.Overlap-1, all...))
			require.Equal(t, reasons{pruned, injected, injected}, w.after(1, all...))
			require.Empty(t, w.after(day, all...))
			require.Equal(t, []*x509.Certificate{w.state().Signer.Cert()}, w.bundle(0))
		})
	}
}

func TestIssuedCertificates(t *testing.T) {
	w, r := started(t, newConfig(1))
	first := w.state()
	ca, leaf := first.Signer.Cert(), first.Leaf.Cert()
	assert.IsType(t, &ecdsa.PrivateKey{}, first.Leaf.Key)
	assert.Equal(t, time.Hour, w.now().Sub(ca.NotBefore))
	assert.Equal(t, time.Hour, w.now().Sub(leaf.NotBefore))
	assert.Equal(t, 365*day, ca.NotAfter.Sub(w.now()))
	assert.Equal(t, 30*day, leaf.NotAfter.Sub(w.now()))
	assert.Greater(t, leaf.SerialNumber.BitLen(), 100)
	assert.Equal(t, 1, ca.MaxPathLen)

	r.config.RSABits, r.config.LeafLifetime = 2048, 1000*day
	require.Empty(t, w.after(0, r), "valid state must not be rewritten for other settings")
	w.rotate(r)
	second := w.state()
	assert.IsType(t, &rsa.PrivateKey{}, second.Leaf.Key)
	assert.NotEqual(t, ca.RawSubject, second.Signer.Cert().RawSubject)
	assert.Equal(t, second.Signer.Cert().NotAfter, second.Leaf.Cert().NotAfter, "no leaf outlives its CA")
}

func TestRenewalAtTwoThirds(t *testing.T) {
	w, r := started(t, newConfig(1))
	require.Empty(t, w.after(20*day-time.Second, r))
	require.Equal(t, reasons{issued}, w.after(time.Second, r))

	c := newConfig(1)
	c.LeafLifetime = c.CALifetime
	w, r = started(t, c)
	require.Empty(t, w.after(c.CALifetime/3*2-time.Second, r))
	require.Equal(t, reasons{staged, injected}, w.after(time.Second, r), "a leaf that ends with its CA gains nothing by renewal")
}

func TestPromotedChainVerifiesUnderEitherCA(t *testing.T) {
	w, r := started(t, newConfig(1))
	old := w.bundle(0)
	w.annotate(format.RotateAnnotation, "1")
	w.sync(r)
	w.after(r.config.Settle, r)
	require.NoError(t, verify(old, r.leaf().Chain, w.now()))
	require.NoError(t, verify(w.state().Signer.Chain, r.leaf().Chain[:1], w.now()))
	w.after(r.config.Overlap, r)
	require.Len(t, r.leaf().Chain, 1)
}

func TestSettleRestartsWhenABundleIsWiped(t *testing.T) {
	w, r := started(t, newConfig(1))
	w.annotate(format.RotateAnnotation, "1")
	w.sync(r)
	w.setBundle(0, nil)
	require.Equal(t, reasons{injected}, w.after(r.config.Settle-1, r))
	require.Empty(t, w.after(r.config.Settle-1, r))
	require.Equal(t, reasons{promoted}, w.after(1, r))
}

func TestRotationThatKeepsRestartingIsReported(t *testing.T) {
	for _, phase := range []provider.Phase{provider.PhaseStaged, provider.PhasePromoted} {
		w, r := inPhase(t, phase)
		require.Empty(t, r.finding(provider.ReasonRotationWaiting))
		w.setBundle(0, nil)
		w.after(r.config.Overlap, r)
		for range 10 {
			w.setBundle(0, nil)
			w.after(r.config.Settle-1, r)
		}
		require.Equal(t, phase, w.state().Phase())
		require.Contains(t, r.finding(provider.ReasonRotationWaiting), "hooks-0")
	}
}

func TestWaitsIgnoreTheWallClockAndOutages(t *testing.T) {
	w, r := started(t, newConfig(1))
	w.annotate(format.RotateAnnotation, "1")
	w.sync(r)
	w.began = w.began.Add(day)
	require.Empty(t, w.after(0, r))
	require.Equal(t, reasons{promoted}, w.after(r.config.Settle, r))

	r.view.Main.ReadErr = errDenied
	require.Empty(t, r.decide())
	require.Contains(t, r.finding(provider.ReasonSecretFailed), "get secret shop/tls: denied")
	require.Empty(t, w.after(2*r.config.Overlap, r), "the other replicas may have been cut off too")
	require.Equal(t, reasons{pruned, injected}, w.after(r.config.Overlap, r))
}

func TestPausedReplicaCannotPutBackAPrunedCA(t *testing.T) {
	w, r := started(t, newConfig(1))
	w.setBundle(0, nil)
	late := w.replica(newConfig(1)).look()
	require.Len(t, late, 1)
	w.rotate(r)
	perform(late)
	require.Equal(t, w.state().Published(), w.bundle(0))
}

func TestRequestsAreHandledOnce(t *testing.T) {
	w, r := started(t, newConfig(1))
	w.annotate(format.RotateAnnotation, "from the manifest")
	w.sync(r)
	w.annotate(format.RotateAnnotation, "by hand")
	require.Empty(t, w.after(0, r))
	require.NotEmpty(t, r.finding(provider.ReasonRotationWaiting))
	w.after(r.config.Settle, r)
	require.Contains(t, w.after(r.config.Overlap, r), staged)
	w.after(r.config.Settle, r)
	w.after(r.config.Overlap, r)

	w.annotate(format.RotateAnnotation, "from the manifest")
	require.Empty(t, w.after(0, r, w.replica(r.config)))
}

func TestEmergencyReplacesEveryKey(t *testing.T) {
	w, r := started(t, withExtra(newConfig(1)))
	w.annotate(format.RotateAnnotation, "1")
	w.sync(r)
	before, extraKey := w.state(), w.secrets[extraName].Data["tls.key"]

	w.annotate(format.RotateEmergencyAnnotation, "1")
	w.sync(r)
	require.NotContains(t, w.bundle(0), before.Next.Cert(), "the staged CA's key was stolen too")
	require.Equal(t, reasons{promoted, issued}, w.after(2*time.Minute, r))
	require.Len(t, r.leaf().Chain, 1, "the stolen CA must vouch for nothing new")
	require.Contains(t, w.after(2*time.Minute, r), pruned)

	require.Equal(t, []*x509.Certificate{w.state().Signer.Cert()}, w.bundle(0))
	for _, stolen := range [][]byte{before.Signer.KeyPEM, before.Next.KeyPEM, before.Leaf.KeyPEM, extraKey} {
		for name, secret := range w.secrets {
			for key, value := range secret.Data {
				require.False(t, slices.Equal(stolen, value), "%s still has a stolen key in %s", name, key)
			}
		}
	}
}

func TestBlockedTargetHoldsTheRotationUntilExpiry(t *testing.T) {
	w, r := started(t, newConfig(2))
	old := w.state().Signer.Cert()
	w.targets[1].denied = true
	w.after(300*day, r)
	require.NotContains(t, w.after(old.NotAfter.Sub(w.now())-2*time.Hour, r), promoted)
	require.Contains(t, r.finding(provider.ReasonRotationWaiting), "hooks-1")
	require.Equal(t, provider.TargetFailed, r.plan.Status.Targets[1].State)

	require.Equal(t, reasons{promoted}, w.after(time.Hour, r))
	require.NoError(t, verify(w.bundle(1), r.leaf().Chain, w.now()), "the cross-certificate carries it to the end")
	require.Empty(t, w.after(2*time.Hour, r))
	w.targets[1].denied = false
	w.sync(r)
	require.Contains(t, w.after(r.config.Settle, r), pruned)
}

func TestOptionalTargetHoldsUpNothing(t *testing.T) {
	c := newConfig(3)
	c.Targets[1], c.Targets[2] = c.Targets[1].AsOptional(), c.Targets[2].AsOptional()
	w := newWorld(t, 3)
	w.targets[1].object, w.targets[2].denied = nil, true
	r := w.replica(c)
	w.sync(r)
	require.True(t, r.ready())
	w.rotate(r)
	require.Equal(t, 2, w.state().Generation)
}

func TestOnlyWhatCanCallUsHasASay(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*world)
		warning provider.Reason
	}{
		"missing": {func(w *world) { w.targets[1].object = nil }, provider.ReasonTargetMissing},
		"another server's": {func(w *world) {
			w.targets[1].host = "theirs.shop.svc"
			w.setBundle(1, nil)
		}, provider.ReasonTargetUnusable},
		"never called, and not writable": {func(w *world) {
			w.targets[1].neverCalled, w.targets[1].denied = true, true
			w.setBundle(1, nil)
		}, provider.ReasonTargetUnusable},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 2)
			test.prepare(w)
			r := w.replica(newConfig(2))
			w.sync(r)
			require.True(t, r.ready())
			require.Contains(t, r.finding(test.warning), "hooks-1")
			w.rotate(r)

			w.annotate(format.RotateEmergencyAnnotation, "1")
			w.sync(r)
			require.Contains(t, w.after(r.config.Settle, r), promoted)
			require.Contains(t, w.after(r.config.Settle, r), pruned)
		})
	}
}

func TestOptionalTargetThatCallsUsHasASay(t *testing.T) {
	c := newConfig(2)
	c.Targets[1], c.ReadyAfter = c.Targets[1].AsOptional(), time.Second
	w := newWorld(t, 2)
	r := w.replica(c)
	w.sync(r)
	w.setBundle(1, nil)
	w.after(c.ReadyAfter, r)
	require.False(t, r.ready())

	w.annotate(format.RotateAnnotation, "1")
	w.sync(r)
	w.setBundle(1, nil)
	require.NotContains(t, w.after(c.Settle, r), promoted)
	require.Contains(t, w.after(c.Settle, r), promoted)
}

func TestFirstReadinessNeedsOneRequiredTargetOnce(t *testing.T) {
	w := newWorld(t, 2)
	w.targets[0].object, w.targets[1].object = nil, nil
	r := w.replica(newConfig(2))
	require.Equal(t, reasons{created}, w.after(0, r))
	require.ErrorContains(t, r.memory.Served().NotReady, "hooks-0")
	w.setBundle(0, nil)
	w.sync(r)
	require.True(t, r.ready())
	w.targets[0].object = nil
	w.sync(r)
	require.True(t, r.ready())
}

func TestRecoveryAfterDowntimePastExpiry(t *testing.T) {
	for _, phase := range []provider.Phase{provider.PhaseSteady, provider.PhaseStaged, provider.PhasePromoted} {
		t.Run(string(phase), func(t *testing.T) {
			w, r := started(t, withExtra(newConfig(1)))
			w.annotate(format.RotateAnnotation, "1")
			for wait := time.Duration(0); w.state().Phase() != phase; wait = r.config.Settle {
				w.after(wait, r)
			}
			r = w.replica(r.config)
			w.after(800*day, r)
			require.True(t, r.ready())
			require.NoError(t, verify(w.bundle(0), r.leaf().Chain, w.now()))
			require.NoError(t, verify(w.bundle(0), r.memory.Served().Extras[0].Chain, w.now()))
		})
	}
}

func TestSkewedReplicaIssuesNothing(t *testing.T) {
	for _, skew := range []time.Duration{400 * day, -61 * time.Minute} {
		w := newWorld(t, 1)
		wrong := w.replica(withExtra(newConfig(1)))
		wrong.skew = skew
		require.Empty(t, w.after(0, wrong))
		require.NotEmpty(t, wrong.finding(provider.ReasonClockSkew))
		w.sync(w.replica(newConfig(1)))
		w.annotate(format.RotateEmergencyAnnotation, "1")
		require.Empty(t, w.after(0, wrong))
	}
}

func TestBundlesKeepOtherSignersAndStayBounded(t *testing.T) {
	other := testcerts.NewCA("other")
	w := newWorld(t, 1)
	theirs := slices.Concat([]byte("# the other signer\n"), other.CertPEM(), other.CertPEM()[:100])
	w.setBundle(0, theirs)
	r := w.replica(newConfig(1))
	w.sync(r)
	w.after(time.Second, r)
	for range 40 {
		w.rotate(r)
	}
	signer := w.state().Signer.Cert()
	require.Equal(t, string(theirs)+"\n"+string(pemread.EncodeCertificates(signer)), string(w.targets[0].object.Bundles[0].Data))
	require.Less(t, len(w.secrets[mainName].Data["livecert.json"]), 4096)

	w.setBundle(0, slices.Concat([]byte("# reordered\n"), pemread.EncodeCertificates(other.X509, signer)))
	require.Empty(t, w.after(0, r))
	w.setBundle(0, slices.Concat([]byte("\ufeff"), pemread.EncodeCertificates(signer)))
	require.Equal(t, reasons{injected}, w.after(0, r), "the API server does not see a certificate behind a byte-order mark")
}

func TestNoPruneWhileAnExtraCertificateNeedsTheCA(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		w, r := started(t, withExtra(newConfig(1)))
		require.NotContains(t, w.secrets[extraName].Data, "ca.key")
		w.denied[extraName] = true
		if deleted {
			delete(w.secrets, extraName) // Its pods still have the old one mounted.
		}
		w.annotate(format.RotateAnnotation, "1")
		r = w.replica(r.config)
		w.sync(r)
		require.Equal(t, reasons{promoted}, w.after(r.config.Settle, r))
		require.Empty(t, w.after(day, r))
		require.Contains(t, r.finding(provider.ReasonRotationWaiting), "secret shop/client")

		w.denied[extraName] = false
		require.Equal(t, reasons{issued}, w.after(0, r))
		require.Empty(t, w.after(r.config.Overlap-1, r))
		require.Contains(t, w.after(1, r), pruned)
	}
}

func TestMetadataIsAddedAndNeverFoughtOver(t *testing.T) {
	c, yes := newConfig(1), true
	c.Labels, c.Annotations = map[string]string{"app": "ours", "tier": "ours"}, map[string]string{"note": "ours"}
	c.Owner = &metav1.OwnerReference{Kind: "Deployment", Name: "operator", UID: "1", Controller: &yes}
	w := newWorld(t, 1)
	w.edit(mainName, func(s *corev1.Secret) {
		s.Annotations = map[string]string{takeOver: "true"}
		s.Labels, s.Data = map[string]string{"app": "theirs"}, map[string][]byte{"password": []byte("theirs")}
		s.OwnerReferences = []metav1.OwnerReference{{Kind: "Release", Name: "shop", UID: "2", Controller: &yes}}
	})
	r := w.replica(c)
	require.Equal(t, reasons{created, injected}, w.after(0, r))
	secret := w.secrets[mainName]
	assert.Equal(t, map[string]string{"app": "theirs", "tier": "ours"}, secret.Labels)
	assert.Subset(t, secret.Annotations, c.Annotations)
	assert.Equal(t, corev1.SecretTypeOpaque, secret.Type)
	assert.Equal(t, "theirs", string(secret.Data["password"]))
	assert.Equal(t, metav1.OwnerReference{Kind: "Deployment", Name: "operator", UID: "1"}, c.WithOwner(secret).OwnerReferences[1])

	w.edit(mainName, func(s *corev1.Secret) { s.Annotations = nil })
	require.Equal(t, reasons{updated}, w.after(0, r))
	assert.Equal(t, secret.Data, w.secrets[mainName].Data)
}

func TestOverdueRotationIsReportedByAReplicaThatJustStarted(t *testing.T) {
	for phase, due := range map[provider.Phase]time.Duration{provider.PhaseStaged: 90 * time.Second, provider.PhasePromoted: 3*time.Hour + 90*time.Second} {
		w, r := inPhase(t, phase)
		for _, late := range []time.Duration{0, time.Second} {
			w.elapsed, r = due+late, w.replica(r.config)
			w.sync(r)
			require.Equal(t, late > 0, r.plan.Status.Overdue, phase)
			require.Equal(t, late > 0, r.finding(provider.ReasonRotationOverdue) != "", phase)
		}
		w.after(r.config.Settle, r)
		w.after(r.config.Overlap, r)
		require.False(t, r.plan.Status.Overdue)
	}
}
