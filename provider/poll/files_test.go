package poll_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/poll"
)

const defaultFileInterval = 10 * time.Second

// pass lets d of synctest's time go by, and waits for all that it causes.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func start(t *testing.T, p provider.CertificateProvider) {
	t.Helper()
	conformance.Start(t, p)
	synctest.Wait()
}

func requireServes(t *testing.T, p provider.CertificateProvider, want *testcerts.Cert) {
	t.Helper()
	got, err := p.GetCertificate(nil)
	require.NoError(t, err)
	require.Equal(t, want.X509.SerialNumber, got.Leaf.SerialNumber)
	require.Len(t, got.Certificate, len(want.Chain))
}

func startFiles(t *testing.T, opts poll.FileOptions) provider.CertificateProvider {
	t.Helper()
	opts.Logger = new(conformance.Reports).Logger()
	p, err := poll.NewFiles(opts)
	require.NoError(t, err)
	start(t, p)
	return p
}

func TestEveryStyleIsServedByThePoll(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the styles need POSIX links and renames")
	}
	for _, style := range testfs.Styles() {
		t.Run(style.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				issuer := testcerts.NewCA("root").Intermediate("issuer")
				site, err := style.Create(t.TempDir(), testfs.PairFiles(issuer.Leaf()))
				require.NoError(t, err)
				p := startFiles(t, poll.FileOptions{Pairs: []poll.Pair{{Cert: site.Cert, Key: site.Key}}})
				// Odd ticks rely on Stat. Real time barely moves here, so the size tells.
				for turn := range 4 {
					cert := issuer.Leaf()
					files := testfs.PairFiles(cert)
					files[testfs.KeyName] = append(files[testfs.KeyName], bytes.Repeat([]byte("\n"), turn+1)...)
					require.NoError(t, site.Replace(files, nil))
					pass(defaultFileInterval)
					requireServes(t, p, cert)
				}
			})
		})
	}
}

func TestRewriteThatStatCannotSeeIsServedWithinTwoIntervals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, path, stamp := testcerts.NewCA("root"), filepath.Join(t.TempDir(), "both.pem"), time.Now()
		rewrite := func() *testcerts.Cert {
			cert, data := ca.Leaf(), bytes.Repeat([]byte("\n"), 2048)
			copy(data, append(cert.CertPEM(), cert.KeyPEM()...))
			require.NoError(t, os.WriteFile(path, data, 0o600))
			require.NoError(t, os.Chtimes(path, stamp, stamp))
			return cert
		}
		rewrite()
		p := startFiles(t, poll.FileOptions{Pairs: []poll.Pair{{Cert: path}}, Interval: time.Second})
		// Start from every phase of the forced reads.
		for ticks := range 6 {
			pass(time.Duration(ticks) * time.Second)
			cert := rewrite()
			pass(2 * time.Second)
			requireServes(t, p, cert)
		}
	})
}

func TestFilesMayComeLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		volume := testfs.NewVolume(t.TempDir())
		opts := poll.FileOptions{
			Pairs: []poll.Pair{{Cert: volume.Path(testfs.CertName), Key: volume.Path(testfs.KeyName)}},
			CA:    volume.Path(testfs.CAName), Logger: new(conformance.Reports).Logger(),
		}
		_, err := poll.NewFiles(opts)
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.ErrorContains(t, err, opts.Pairs[0].Cert)

		opts.AllowMissing = true
		p := startFiles(t, opts)
		require.ErrorIs(t, p.Ready(nil), provider.ErrNoCertificate)

		ca := testcerts.NewCA("root")
		cert := ca.Leaf()
		files := testfs.PairFiles(cert)
		files[testfs.CAName] = ca.CertPEM()
		require.NoError(t, volume.Write(files))
		pass(defaultFileInterval)
		requireServes(t, p, cert)
		assert.Len(t, p.Snapshot().CAs, 1)
		require.NoError(t, p.Ready(nil))
	})
}

func TestShorterChainWaitsOutTheDefaultGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, volume := testcerts.NewCA("root"), testfs.NewVolume(t.TempDir())
		long, short := ca.Intermediate("issuer").Leaf(), ca.Leaf()
		require.NoError(t, volume.Write(testfs.PairFiles(long)))
		p := startFiles(t, poll.FileOptions{Pairs: []poll.Pair{{Cert: volume.Path(testfs.CertName), Key: volume.Path(testfs.KeyName)}}})

		require.NoError(t, volume.Write(testfs.PairFiles(short)))
		pass(defaultFileInterval + 249*time.Millisecond)
		requireServes(t, p, long)
		pass(time.Millisecond)
		requireServes(t, p, short)
	})
}

func TestCADirectoryIsFollowedWithinOneInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		put := func(name string, cas ...*testcerts.Cert) {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), testcerts.Bundle(cas...), 0o600))
		}
		put("first.pem", testcerts.NewCA("first"))
		p := startFiles(t, poll.FileOptions{CA: dir})
		// Every second tick reads anyway, so the changes come before the others.
		var more []*testcerts.Cert
		for range 2 {
			pass(2 * defaultFileInterval)
			more = append(more, testcerts.NewCA("more"))
			put("more.pem", more...)
			pass(defaultFileInterval)
			require.Len(t, p.Snapshot().CAs, 1+len(more))
			pass(defaultFileInterval)
		}
	})
}

func TestNewFilesRefusesBadOptions(t *testing.T) {
	_, err := poll.NewFiles(poll.FileOptions{})
	require.EqualError(t, err, "poll: set Pairs, CA or both")
	_, err = poll.NewFiles(poll.FileOptions{CA: "ca.crt", Interval: -time.Second})
	require.EqualError(t, err, "poll: Interval is negative (-1s)")
}
