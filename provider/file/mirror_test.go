package file_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	upstream "sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// An origin is a provider whose content a test sets.
type origin struct {
	*provider.Reloader
	content provider.Content
}

func newOrigin(t *testing.T) *origin {
	t.Helper()
	o := &origin{}
	var err error
	o.Reloader, err = provider.New(o, provider.Options{Logger: silent()})
	require.NoError(t, err)
	return o
}

func (o *origin) Load(context.Context) (provider.Content, error) { return o.content, nil }

func (*origin) Watch(context.Context, provider.Notifier) error { return nil }

// set takes nil for a part that is not there.
func (o *origin) set(t *testing.T, leaf, ca *testcerts.Cert) {
	t.Helper()
	o.content = provider.Content{}
	if leaf != nil {
		o.content.Pairs = []provider.Pair{{Cert: provider.Blob{Data: leaf.CertPEM()}, Key: provider.Blob{Data: leaf.KeyPEM()}}}
	}
	if ca != nil {
		o.content.CAs = []provider.Blob{{Data: ca.CertPEM()}}
	}
	require.NoError(t, o.Reload(t.Context()))
}

func background(t *testing.T, log logr.Logger, run func(context.Context) error) {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- run(logr.NewContext(t.Context(), log)) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
}

func mirror(t *testing.T, p provider.CertificateProvider) (dir string, reports *conformance.Reports) {
	t.Helper()
	dir, reports = filepath.Join(t.TempDir(), "new", "tls"), &conformance.Reports{}
	background(t, reports.Logger(), func(ctx context.Context) error { return file.Mirror(ctx, p, dir) })
	return dir, reports
}

// requireMirrored runs in a synctest bubble.
func requireMirrored(t *testing.T, dir string, leaf, ca *testcerts.Cert) {
	t.Helper()
	synctest.Wait()
	want, have := testfs.Files{}, testfs.Files{}
	if leaf != nil {
		want = testfs.PairFiles(leaf)
	}
	if ca != nil {
		want[testfs.CAName] = ca.CertPEM()
	}
	for name, mode := range map[string]os.FileMode{testfs.CertName: 0o644, testfs.KeyName: 0o600, testfs.CAName: 0o644} {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil {
			require.Equal(t, mode, info.Mode(), name)
			have[name], _ = os.ReadFile(filepath.Join(dir, name))
		}
	}
	require.True(t, assert.ObjectsAreEqual(want, have), "other files are mirrored") // which keeps keys out of the output
}

func TestMirrorFollowsItsProvider(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, ca := newOrigin(t), testcerts.NewCA("root")
		dir, _ := mirror(t, o)
		requireMirrored(t, dir, nil, nil)
		for _, next := range [][2]*testcerts.Cert{{nil, ca}, {ca.Intermediate("issuer").Leaf(), ca}, {ca.Leaf(), nil}} {
			o.set(t, next[0], next[1])
			requireMirrored(t, dir, next[0], next[1])
		}
	})
}

func TestMirrorReportsAndRepairs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, leaf := newOrigin(t), newLeaf()
		o.set(t, newLeaf(), nil)
		dir, reports := mirror(t, o)
		synctest.Wait()
		require.NoError(t, os.RemoveAll(dir))
		write(t, dir, nil)
		o.set(t, leaf, nil)
		time.Sleep(time.Minute)
		require.Len(t, reports.Lines("not a directory"), 1)

		require.NoError(t, os.Remove(dir))
		time.Sleep(6 * time.Second)
		requireMirrored(t, dir, leaf, nil)
		require.Len(t, reports.Lines("up to date again"), 1)

		require.NoError(t, os.Chmod(pairIn(dir).Key, 0o644))
		time.Sleep(6 * time.Second)
		requireMirrored(t, dir, leaf, nil)
	})
}

func TestMirrorRefusesAnotherWritersDirectory(t *testing.T) {
	o, theirs := newOrigin(t), newLeaf()
	o.set(t, newLeaf(), nil)
	volume := testfs.NewVolume(t.TempDir())
	require.NoError(t, volume.Write(testfs.PairFiles(theirs)))
	for _, pair := range []file.Pair{writePair(t, t.TempDir(), theirs), pairIn(volume.Path(""))} {
		require.ErrorContains(t, file.Mirror(t.Context(), o, filepath.Dir(pair.Cert)), "was not written by livecert")
		kept, err := tls.LoadX509KeyPair(pair.Cert, pair.Key)
		require.NoError(t, err)
		require.True(t, kept.Leaf.Equal(theirs.X509))
	}
	require.Error(t, file.Mirror(t.Context(), o, ""))
	require.Error(t, file.Mirror(t.Context(), nil, t.TempDir()))
}

func TestMirrorGivesTheKeyItsMode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, dir := newOrigin(t), t.TempDir()
		o.set(t, newLeaf(), nil)
		// The same directory each time, as after a restart with another option.
		for _, mode := range []os.FileMode{0o644, 0o640, 0o400} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			require.NoError(t, file.MirrorWith(ctx, o, dir, file.MirrorOptions{KeyMode: mode}))
			cancel()
			info, err := os.Stat(pairIn(dir).Key)
			require.NoError(t, err)
			assert.Equal(t, mode, info.Mode())
		}
		for _, mode := range []os.FileMode{640, 0o660, 0o700, 0o040} {
			require.ErrorContains(t, file.MirrorWith(t.Context(), o, dir, file.MirrorOptions{KeyMode: mode}), "KeyMode")
		}
	})
}

func TestRealReadersFollowAMirror(t *testing.T) {
	o := newOrigin(t)
	o.set(t, newLeaf(), nil)
	dir, _ := mirror(t, o)
	pair := pairIn(dir)
	var theirs *upstream.CertWatcher
	require.Eventually(t, func() bool {
		var err error
		theirs, err = upstream.New(pair.Cert, pair.Key)
		return err == nil
	}, patience, tick)
	background(t, silent(), theirs.WithWatchInterval(100*time.Millisecond).Start)
	ours := running(t, only(pair))

	for range 10 {
		leaf := newLeaf()
		o.set(t, leaf, nil)
		ours.awaitServed(leaf)
		require.Eventually(t, func() bool {
			served, err := theirs.GetCertificate(nil)
			return err == nil && served.Leaf.Equal(leaf.X509)
		}, patience, tick)
	}
	assert.Empty(t, ours.reports.Errors())
}

func TestMirrorGoesOnWritingAServersCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, p := testcerts.NewCA("root"), newOrigin(t)
		first := ca.Leaf()
		p.set(t, first, ca)
		dir, _ := mirror(t, p)
		requireMirrored(t, dir, first, ca)
		p.set(t, ca.Issue(testcerts.Spec{Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}), ca)
		requireMirrored(t, dir, first, ca)
		forServers := ca.Issue(testcerts.Spec{Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}})
		p.set(t, forServers, ca)
		requireMirrored(t, dir, forServers, ca)
	})
}
