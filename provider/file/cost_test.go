package file_test

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// unseen makes a change whose events are lost, so that it is served only if the
// file is read for another reason. The marker's event comes after all of them.
func (r *rig) unseen(marker string, change func()) {
	r.t.Helper()
	r.notifier.MuteUntil(marker)
	change()
	require.NoError(r.t, os.Mkdir(marker, 0o700))
	require.Eventually(r.t, func() bool { return !r.notifier.Muted() }, patience, tick)
}

func TestAChangeReadsOnlyItsOwnPair(t *testing.T) {
	requireLinux(t)
	root := t.TempDir()
	volume := testfs.NewVolume(filepath.Join(root, "changing"))
	require.NoError(t, volume.Write(testfs.PairFiles(newLeaf())))
	other := writePair(t, filepath.Join(root, "other"), newLeaf())
	r := running(t, file.Options{Pairs: []file.Pair{pairIn(volume.Path("")), other}})

	hidden, renewed := newLeaf(), newLeaf()
	r.unseen(filepath.Join(root, "other", "marker"), func() { writePair(t, filepath.Dir(other.Cert), hidden) })
	var mu sync.Mutex
	var added []string
	r.notifier.BeforeAdd(func(path string) error {
		mu.Lock()
		defer mu.Unlock()
		added = append(added, path)
		return nil
	})
	require.NoError(t, volume.Write(testfs.PairFiles(renewed)))
	s := r.await("the renewal", func(s *provider.Snapshot) bool { return serves(s, renewed) })
	assert.False(t, serves(s, hidden), "the other pair was read too")

	require.NoError(t, r.Reload(t.Context()))
	assert.True(t, serves(r.Snapshot(), hidden), "Reload reads everything")
	r.settle()
	mu.Lock()
	defer mu.Unlock()
	assert.LessOrEqual(t, len(added), 3, "only a generation and its two files need watches: %v", added)
}

func TestPartsOfOneVolumeAreReadTogether(t *testing.T) {
	requireLinux(t)
	volume, key := testfs.NewVolume(t.TempDir()), testcerts.NewKey(testcerts.ECDSA)
	renew := func(name string) {
		ca := testcerts.NewCA(name)
		require.NoError(t, volume.Write(testfs.Files{testfs.CertName: ca.Issue(testcerts.Spec{Key: key}).CertPEM(), testfs.CAName: ca.CertPEM()}))
	}
	renew("old")
	keyPath, keyPEM := filepath.Join(t.TempDir(), "key"), testcerts.NewCA("x").Issue(testcerts.Spec{Key: key}).KeyPEM()
	write(t, keyPath, keyPEM)
	r := running(t, file.Options{Pairs: []file.Pair{{Cert: volume.Path(testfs.CertName), Key: keyPath}}, CA: volume.Path(testfs.CAName), WriteGrace: off})

	// An event for the pair alone gets ahead of the swap's.
	r.unseen(volume.Path("marker"), func() { renew("new") })
	write(t, keyPath, keyPEM)
	s := r.await("the new pair", func(s *provider.Snapshot) bool { return s.Certificates[0].TLS.Leaf.Issuer.CommonName == "new" })
	assert.True(t, trusts("new")(s))
}

func TestBusyAncestorIsNoLongerWatchedAndNothingIsMissed(t *testing.T) {
	requireLinux(t)
	for _, moved := range []string{"busy", "busy/quiet"} {
		t.Run(moved, func(t *testing.T) {
			root := t.TempDir()
			busy, dir := filepath.Join(root, "busy"), filepath.Join(root, "busy", "quiet", "tls")
			pair := writePair(t, dir, newLeaf())
			r := running(t, only(pair))
			reads := r.reads.Load()
			var logs [2]*os.File // Two, since the kernel merges equal neighbours.
			for i := range logs {
				log, err := os.CreateTemp(busy, "log")
				require.NoError(t, err)
				t.Cleanup(func() { _ = log.Close() })
				logs[i] = log
			}
			appendTo := func(times int) {
				for i := range times {
					_, err := logs[i%2].WriteString("line")
					assert.NoError(t, err)
				}
			}
			require.Eventually(t, func() bool { appendTo(100); return !r.notifier.Watches(busy) }, patience, tick)
			release := r.notifier.Hold() // as if the process got no CPU
			defer release()
			appendTo(min(inotifyLimit(t, "max_queued_events"), 1<<14) + 4096)
			release()
			r.settle()
			assert.Equal(t, reads, r.reads.Load())

			cert := newLeaf()
			require.NoError(t, os.Rename(filepath.Join(root, moved), filepath.Join(root, "away")))
			writePair(t, dir, cert)
			r.awaitServed(cert)
			r.requireFollows(pair)
			assert.Empty(t, r.reports.Errors())
		})
	}
}
