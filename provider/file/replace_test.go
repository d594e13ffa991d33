package file_test

import (
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

func eachStyle(t *testing.T, test func(t *testing.T, r *rig, site *testfs.Site, first *testcerts.Cert)) {
	requireLinux(t)
	for _, style := range testfs.Styles() {
		t.Run(style.Name, func(t *testing.T) {
			first := newLeaf()
			site, err := style.Create(t.TempDir(), testfs.PairFiles(first))
			require.NoError(t, err)
			test(t, newRig(t).open(only(file.Pair{Cert: site.Cert, Key: site.Key})), site, first)
		})
	}
}

func TestEveryStyleIsServedOnEventsAlone(t *testing.T) {
	eachStyle(t, func(t *testing.T, r *rig, site *testfs.Site, current *testcerts.Cert) {
		r.start()
		for _, slow := range []bool{false, false, true, true} {
			next := newLeaf()
			require.NoError(t, site.Replace(testfs.PairFiles(next), func() {
				if slow {
					r.settle()
				}
				s := r.Snapshot()
				assert.True(t, serves(s, current) || serves(s, next), "something half written is in service")
			}))
			r.awaitServed(next)
			r.settle()
			current = next
		}
		assert.Equal(t, uint64(5), r.Snapshot().Counts.Reloads)
		assert.Empty(t, r.reports.Errors())
	})
}

func TestEveryStyleIsServedBetweenNewAndStart(t *testing.T) {
	eachStyle(t, func(t *testing.T, r *rig, site *testfs.Site, _ *testcerts.Cert) {
		next := newLeaf()
		require.NoError(t, site.Replace(testfs.PairFiles(next), nil))
		r.start().awaitServed(next)

		next = newLeaf()
		require.NoError(t, site.Replace(testfs.PairFiles(next), nil))
		r.awaitServed(next)
	})
}

func TestEveryStyleIsSilentForTheSameContent(t *testing.T) {
	eachStyle(t, func(t *testing.T, r *rig, site *testfs.Site, first *testcerts.Cert) {
		r.start()
		before, lines := r.Snapshot(), r.reports.Lines("")
		files := testfs.PairFiles(first)
		files["unrelated"] = nil // Without a difference, the kubelet does not swap.
		r.awaitRead(func() { require.NoError(t, site.Replace(files, r.settle)) })
		r.settle()
		require.NoError(t, r.Reload(t.Context()))

		assert.Same(t, before, r.Snapshot())
		assert.Equal(t, lines, r.reports.Lines(""))
		assert.Empty(t, r.reports.Errors())
	})
}

func TestChangeOfOnlyTheIntermediate(t *testing.T) {
	issuer := newIssuer()
	cert := issuer.Leaf()
	pair := writePair(t, t.TempDir(), cert)
	r := running(t, only(pair))
	for range 2 {
		cert.Chain[1] = testcerts.NewCA("another root").CrossSign(issuer).X509
		renameOver(t, pair.Cert, cert.CertPEM())
		r.awaitServed(cert)
		r.settle()
	}
}

func TestOneFileHoldsCertificateAndKey(t *testing.T) {
	path := filepath.Join(t.TempDir(), "both.pem")
	for _, pair := range []file.Pair{{Cert: path}, {Cert: path, Key: path}} {
		cert := newLeaf()
		write(t, path, slices.Concat(cert.KeyPEM(), cert.CertPEM()))
		r := running(t, only(pair))
		r.awaitServed(cert)

		cert = newLeaf()
		write(t, path, slices.Concat(cert.CertPEM(), cert.KeyPEM()))
		r.awaitServed(cert)
	}
}

func TestRelativePathsOutlastAChangeOfDirectory(t *testing.T) {
	root := t.TempDir()
	pair := writePair(t, filepath.Join(root, "tls"), newLeaf())
	require.NoError(t, os.MkdirAll(filepath.Join(root, "work", "deeper"), 0o755))
	// Entered through a link, ".." is not the parent that $PWD suggests.
	require.NoError(t, os.Symlink(filepath.Join(root, "work"), filepath.Join(root, "work", "deeper", "link")))
	t.Chdir(filepath.Join(root, "work", "deeper", "link"))
	r := running(t, only(pairIn(filepath.Join("..", "tls"))))
	t.Chdir(t.TempDir())

	r.requireFollows(pair)
	assert.Equal(t, filepath.Join("..", "tls", testfs.CertName), r.Snapshot().Certificates[0].Source)
}

func TestDirectoryRecreatedWithTheSameInode(t *testing.T) {
	requireLinux(t)
	dir := filepath.Join(t.TempDir(), "tls")
	pair := writePair(t, dir, newLeaf())
	r := running(t, only(pair))
	for range 50 {
		before, err := os.Stat(dir)
		require.NoError(t, err)
		cert := newLeaf()
		// The watcher must not get to see the directory missing.
		release := r.notifier.Hold()
		t.Cleanup(release)
		require.NoError(t, os.RemoveAll(dir))
		writePair(t, dir, cert)
		release()
		r.awaitServed(cert)

		after, err := os.Stat(dir)
		require.NoError(t, err)
		if os.SameFile(before, after) {
			r.requireFollows(pair)
			return
		}
	}
	t.Skip("this file system does not reuse inode numbers")
}

func TestVolumeIsReadFromOneGeneration(t *testing.T) {
	requireLinux(t)
	volume := testfs.NewVolume(t.TempDir())
	var generations [3]testfs.Files
	for i := range generations {
		ca := testcerts.NewCA("root")
		first, second := ca.Leaf("first.test"), ca.Leaf("second.test")
		generations[i] = testfs.PairFiles(first)
		generations[i]["both.pem"] = slices.Concat(second.KeyPEM(), second.CertPEM())
		generations[i][testfs.CAName] = ca.CertPEM()
	}
	require.NoError(t, volume.Write(generations[0]))
	r := newRig(t).open(file.Options{
		Pairs: []file.Pair{pairIn(volume.Path("")), {Cert: volume.Path("both.pem")}},
		CA:    volume.Path(testfs.CAName),
	})

	// The writer waits for a read between swaps, so it cannot outrun every attempt.
	read, done := make(chan struct{}), make(chan struct{})
	defer func() { close(read); <-done }()
	go func() {
		defer close(done)
		for i := 1; i <= 600; i++ {
			assert.NoError(t, volume.Write(generations[i%len(generations)]))
			<-read
		}
	}()
	for {
		require.NoError(t, r.Reload(t.Context()))
		s := r.Snapshot()
		for _, cert := range s.Certificates {
			require.Equal(t, s.CAs[0].SubjectKeyId, cert.TLS.Leaf.AuthorityKeyId, "%s and the CA are of different generations", cert.Source)
		}
		select {
		case read <- struct{}{}:
		case <-done:
			return
		default:
		}
	}
}

func TestCAFileAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), testfs.CAName)
	first, second := testcerts.NewCA("first"), testcerts.NewCA("second")
	write(t, path, first.CertPEM())
	r := running(t, file.Options{CA: path})
	require.NoError(t, r.Ready(nil))

	write(t, path, testcerts.Bundle(first, second))
	r.await("both CAs", func(s *provider.Snapshot) bool { return len(s.CAs) == 2 })
}

func TestUnrelatedActivityCausesNoReadAndNoDelay(t *testing.T) {
	requireLinux(t)
	root := t.TempDir()
	pair := writePair(t, filepath.Join(root, "tls"), newLeaf())
	r := running(t, only(pair))
	churn := func() {
		for _, dir := range []string{root, filepath.Dir(pair.Cert)} {
			other := filepath.Join(dir, testfs.CertName+".bak")
			assert.NoError(t, os.WriteFile(other, []byte("x"), 0o600))
			assert.NoError(t, os.Rename(other, other+"2"))
			assert.NoError(t, os.Remove(other+"2"))
			assert.NoError(t, os.Mkdir(other, 0o700))
			assert.NoError(t, os.Remove(other))
			// rsync and tar set the times of a directory that they copy into.
			assert.NoError(t, os.Chtimes(dir, r.clock.Now(), r.clock.Now()))
		}
	}
	for range 100 {
		churn()
	}
	r.settle()
	require.Equal(t, int64(2), r.reads.Load(), "only New and Start read")

	// The clock stands still, so a debounce would never end.
	var stop atomic.Bool
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for !stop.Load() {
			churn()
		}
	}()
	defer func() { stop.Store(true); <-stopped }()
	cert := newLeaf()
	writePair(t, filepath.Dir(pair.Cert), cert)
	r.awaitServed(cert)
}
