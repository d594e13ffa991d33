package rotation_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// otherClustersCA has the subject of our CAs. With no line, it is as earlier releases made them.
func otherClustersCA(generation int, line string) *x509.Certificate {
	ca := caLasting(day, 365*day)
	return ca.Reissue(ca, func(c *x509.Certificate) {
		c.RawSubject, c.Subject = nil, pkix.Name{
			CommonName: fmt.Sprintf("other CA %d %.8x %s", generation, c.SubjectKeyId, line), SerialNumber: strconv.Itoa(generation),
			Organization: []string{"livecert"}, OrganizationalUnit: []string{mainName.String()},
		}
	}).X509
}

func (w *world) add(i int, cas ...*x509.Certificate) {
	w.setBundle(i, pemread.EncodeCertificates(slices.Concat(w.bundle(i), cas)...))
}

// withSharedBundle returns a world whose second target names no host.
func withSharedBundle(t *testing.T, cas ...*x509.Certificate) (*world, *replica) {
	w := newWorld(t, 2)
	w.targets[1].shared = true
	w.add(1, cas...)
	return w, w.replica(newConfig(2))
}

// idle lets every wait run out.
func (w *world) idle(r *replica) {
	for range 5 {
		w.after(r.config.Overlap, r)
	}
}

func (w *world) inherit(ca *testcerts.Cert) {
	w.edit(mainName, func(s *corev1.Secret) { s.Data = foreignData(ca, ca.Leaf(host), true) })
}

func TestRepairOfAWipedBundleDoesNotMakeItsRootOurs(t *testing.T) {
	root := caLasting(day, 3650*day)
	w, r := withSharedBundle(t, root.X509)
	w.inherit(root)
	w.sync(r)
	w.setBundle(1, nil)
	w.idle(r)
	w.rotate(r)
	require.NotContains(t, w.bundle(0), root.X509)
	require.Contains(t, w.bundle(1), root.X509)
	for i, mustGo := range []bool{true, false} {
		require.Equal(t, mustGo, w.inspect().MustGo(root.X509, r.config.Targets[i], w.targets[i].object.Bundles[0]))
	}
}

func TestRootThatWeAddedIsRemovedOnlyOnce(t *testing.T) {
	root := caLasting(day, 3650*day)
	w, r := withSharedBundle(t)
	w.inherit(root)
	// The bundle becomes a target after the adoption, and a second replica first sees it filled.
	w.sync(w.replica(newConfig(1)))
	w.sync(r)
	late := w.replica(r.config)
	w.sync(late)
	require.Equal(t, reasons{noted}, w.after(time.Second, late))
	require.Equal(t, reasons{noted}, append(w.after(0, r), w.after(time.Second, r)...))

	r = w.replica(r.config)
	w.rotate(r)
	require.NotContains(t, w.bundle(1), root.X509)
	w.idle(r)
	w.add(1, root.X509)
	w.idle(r)
	require.Contains(t, w.bundle(1), root.X509)
}

func TestEntryOfAnotherHostKeepsTheRoot(t *testing.T) {
	root := caLasting(day, 3650*day)
	w, c := newWorld(t, 2), newConfig(2)
	w.targets[1].host, c.Targets[1] = "theirs.shop.svc", c.Targets[1].WithAllEntries()
	w.add(1, root.X509)
	w.inherit(root)
	r := w.replica(c)
	w.sync(r)
	w.rotate(r)
	require.Contains(t, w.bundle(1), root.X509)
}

func TestFirstInstallLeavesAnotherClustersCAInASharedBundle(t *testing.T) {
	theirs := otherClustersCA(1, "")
	w, r := withSharedBundle(t, theirs)
	w.idle(r)
	require.True(t, r.ready())
	require.Contains(t, w.bundle(1), theirs)
}

func TestLostCAGoesFromASharedBundle(t *testing.T) {
	t.Run("and another cluster's stays", func(t *testing.T) {
		w, r := withSharedBundle(t)
		w.sync(r)
		theirs := otherClustersCA(3, "ELSEWHERE")
		w.add(1, theirs)
		delete(w.secrets, mainName)
		w.idle(w.replica(r.config))
		require.ElementsMatch(t, append(w.state().Published(), theirs), w.bundle(1))
	})
	t.Run("that is the only target", func(t *testing.T) {
		w := newWorld(t, 1)
		w.targets[0].shared = true
		w.setBundle(0, nil)
		w.sync(w.replica(newConfig(1)))
		delete(w.secrets, mainName)
		w.idle(w.replica(newConfig(1)))
		require.Equal(t, w.state().Published(), w.bundle(0))
	})
}

func TestLostCAIsFoundInATargetThatWasUnreadable(t *testing.T) {
	w, r := started(t, newConfig(1))
	delete(w.secrets, mainName)
	r = w.replica(r.config)
	r.unreadable[0] = true
	w.idle(r)
	r = w.replica(r.config)
	w.idle(r)
	require.Equal(t, w.state().Published(), w.bundle(0))
	require.NotContains(t, w.secrets[mainName].Data, "livecert-ledger.json")
}

func TestCAThatWasTakenForLostMayBeCopiedInAgain(t *testing.T) {
	w, r := started(t, newConfig(1))
	theirs := otherClustersCA(1, "ELSEWHERE")
	w.add(0, theirs)
	delete(w.secrets, mainName)
	r = w.replica(r.config)
	w.idle(r)
	w.add(0, theirs)
	w.idle(r)
	require.Contains(t, w.bundle(0), theirs)
}

func TestStagedCAThatARestoreMissedIsRemoved(t *testing.T) {
	w, slow := started(t, newConfig(1))
	w.annotate(format.RotateAnnotation, "1")
	dying := w.replica(slow.config)
	perform(dying.look())
	latePatch := dying.look()
	w.edit(mainName, func(s *corev1.Secret) { s.Data, s.Annotations = nil, nil })
	require.Equal(t, reasons{restored}, w.after(0, slow))
	perform(latePatch)
	require.Len(t, w.bundle(0), 2)
	w.idle(slow)
	require.Equal(t, w.state().Published(), w.bundle(0))
}

func TestOldCopyFromAnEarlierReleaseIsRecognised(t *testing.T) {
	old := version1CA(t, 1, newECDSAKey(), nil)
	backup := foreignData(old, old.Leaf(host), true)
	backup["livecert.json"] = fmt.Appendf(nil, `{"version":1,"generation":1,"signer":%q}`, id(old))
	w, r := inherited(t, maps.Clone(backup))
	w.rotate(r)
	w.rotate(r)
	w.edit(mainName, func(s *corev1.Secret) { s.Data = backup })
	w.idle(w.replica(r.config))
	require.NotContains(t, w.bundle(0), old.X509)
}

// Whatever is left of the Secret, a replica that remembers it needs no hand-over.
func TestEveryRemnantOfOurOwnSecretIsRepaired(t *testing.T) {
	for name, prepare := range map[string]func(*world){"made": func(*world) {}, "adopted": func(w *world) { w.inherit(caLasting(day, 3650*day)) }} {
		w := newWorld(t, 1)
		prepare(w)
		r := w.replica(newConfig(1))
		w.sync(r)
		keys := slices.Sorted(maps.Keys(w.secrets[mainName].Data))
		for removed := 1; removed < 1<<len(keys); removed++ {
			w.edit(mainName, func(s *corev1.Secret) {
				for i, key := range keys {
					if removed>>i&1 == 1 {
						delete(s.Data, key)
					}
				}
			})
			require.Equal(t, reasons{restored}, w.after(0, r), "%s, without %05b of %s", name, removed, keys)
		}
	}
}

func TestCAOfAClusterMadeFromOurBackupStays(t *testing.T) {
	w, r := started(t, newConfig(1))
	clone := newWorld(t, 1)
	clone.store(mainName, w.secrets[mainName].DeepCopy())
	clone.rotate(clone.replica(r.config))
	w.add(0, clone.bundle(0)...)
	w.idle(r)
	require.Len(t, w.bundle(0), 2)
}

func TestAnotherClustersGenerationDoesNotHideThatAMemoryIsStale(t *testing.T) {
	w, stale := started(t, newConfig(1))
	revoked := w.state().Signer.Cert()
	w.add(0, otherClustersCA(50, "ELSEWHERE"))
	w.sync(stale)
	w.setBundle(0, pemread.EncodeCertificates(revoked))
	w.rotate(w.replica(stale.config))
	w.edit(mainName, func(s *corev1.Secret) { s.Data = nil })
	w.sync(stale)
	w.after(time.Minute, stale)
	require.NotContains(t, w.bundle(0), revoked)
}

func TestLoopbackNameDoesNotMakeAKeyOurs(t *testing.T) {
	for _, loopback := range []string{"localhost", "127.0.0.1", "::1"} {
		t.Run(loopback, func(t *testing.T) {
			ca := caLasting(day, 3650*day)
			data := foreignData(ca, ca.Leaf(loopback, "db.shop.svc"), false)
			w, r := inherited(t, maps.Clone(data))
			r.config.Main.Hosts, r.config.Main.CommonName = []string{loopback, host}, loopback
			w.idle(r)
			require.Equal(t, data, w.secrets[mainName].Data)
			require.Contains(t, r.finding(provider.ReasonSecretRefused), "db.shop.svc")

			alone := newConfig(1)
			alone.Main.Hosts = []string{loopback}
			r = w.replica(alone)
			w.sync(r)
			require.Empty(t, r.finding(provider.ReasonSecretRefused))
		})
	}
}

func TestCAThatWasTakenForLostDoesNotMakeItsLineOurs(t *testing.T) {
	w, r := started(t, newConfig(1))
	w.add(0, otherClustersCA(1, "ELSEWHERE"))
	delete(w.secrets, mainName)
	w.sync(r)
	newcomer := w.replica(r.config)
	w.sync(newcomer)
	require.Contains(t, w.after(3*time.Second, newcomer), created)
	w.after(time.Minute, newcomer)

	theirNext := otherClustersCA(2, "ELSEWHERE")
	w.add(0, theirNext)
	w.idle(r)
	require.Contains(t, w.bundle(0), theirNext)
}
