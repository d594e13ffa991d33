package file_test

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// verdictOn returns what a client that trusts roots says of a server with cert.
func verdictOn(t *testing.T, roots provider.CertificateProvider, cert *testcerts.Cert) error {
	t.Helper()
	dialer, err := provider.NewDialer(provider.ClientOptions{RootCAs: roots})
	require.NoError(t, err)
	return testtls.Dial(t, &tls.Config{Certificates: []tls.Certificate{cert.TLS()}}, dialer.DialContext).ClientErr
}

func reloaded(times uint64) func(*provider.Snapshot) bool {
	return func(s *provider.Snapshot) bool { return s.LoadErr == nil && s.Counts.Reloads == times }
}

func TestCRLInTheCAFile(t *testing.T) {
	ca, path := testcerts.NewCA("root"), filepath.Join(t.TempDir(), "ca.crt")
	first, second := ca.Leaf(), ca.Leaf()
	write(t, path, slices.Concat(ca.CertPEM(), ca.Revoke(first).PEM()))
	r := running(t, file.Options{CA: path})
	assert.Empty(t, r.Snapshot().Conditions)
	require.ErrorContains(t, verdictOn(t, r, first), "is revoked")
	require.NoError(t, verdictOn(t, r, second))

	renameOver(t, path, slices.Concat(ca.CertPEM(), ca.Revoke(first, second).PEM()))
	r.await("the next CRL", reloaded(2))
	require.ErrorContains(t, verdictOn(t, r, second), "is revoked")
}

func TestCRLInACADirectory(t *testing.T) {
	ca, dir := testcerts.NewCA("root"), filepath.Join(t.TempDir(), "cas")
	listed, path := ca.Leaf(), filepath.Join(dir, "root.crl")
	crl := ca.Revoke(listed)
	require.NoError(t, os.Mkdir(dir, 0o755))
	write(t, filepath.Join(dir, "root.pem"), ca.CertPEM())
	r := running(t, file.Options{CA: dir})
	require.NoError(t, verdictOn(t, r, listed))

	write(t, path, crl.Raw)
	r.stepUntil("the CRL", reloaded(2))
	require.NoError(t, os.Symlink("root.crl", filepath.Join(dir, "5ed36f99.r0")))
	require.NoError(t, r.Reload(t.Context()))
	require.ErrorContains(t, verdictOn(t, r, listed), "is revoked")

	for name, damaged := range map[string][]byte{"cut": crl.Raw[:100], "emptied": nil, "a web page": []byte("<html>"), "badly signed": crl.Tampered().Raw} {
		write(t, path, damaged)
		require.ErrorContains(t, r.Reload(t.Context()), dir, name)
		require.ErrorContains(t, verdictOn(t, r, listed), "is revoked", name)
		require.NoError(t, verdictOn(t, r, ca.Leaf()), name)
		_, err := file.New(file.Options{CA: dir, Logger: silent()})
		require.ErrorContains(t, err, "its CAs are not trusted yet", name)
	}
	write(t, path, crl.Raw)
	require.NoError(t, r.Reload(t.Context()))

	require.NoError(t, os.Rename(dir, dir+".away"))
	require.Error(t, r.Reload(t.Context()))
	require.ErrorContains(t, verdictOn(t, r, listed), "is revoked")
	require.NoError(t, os.Rename(dir+".away", dir))
	require.NoError(t, r.Reload(t.Context()))
	r.settle()

	r.awaitRead(func() { require.NoError(t, os.Remove(path)) })
	require.ErrorContains(t, verdictOn(t, r, listed), "is revoked", "it may be about to be written again")
	r.stepUntil("the removal", func(s *provider.Snapshot) bool { return len(s.Warnings) == 1 })
	require.NoError(t, verdictOn(t, r, listed))
}

func TestAFileOfADirectoryFollowsTheRuleOfABundle(t *testing.T) {
	a, b, broken := caPEM("a"), caPEM("b"), caPEM("broken")
	broken[100] = '!'
	for _, name := range []string{"bundle.pem", ""} {
		dir := t.TempDir()
		path := filepath.Join(dir, "bundle.pem")
		write(t, path, slices.Concat(broken, a, b))
		r := running(t, file.Options{CA: filepath.Join(dir, name)})
		renameOver(t, path, slices.Concat(broken, b))
		require.NoError(t, r.Reload(t.Context()))
		assert.True(t, trusts("b")(r.Snapshot()), "old damage hides no CA in %q", name)
	}
}

func TestCADirectoryCountsAsOneBundle(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "README"), []byte("Put CAs here."))
	write(t, filepath.Join(dir, "a.pem"), caPEM("a"))
	write(t, filepath.Join(dir, "old.pem"), testcerts.NewCAFrom(testcerts.Spec{CommonName: "old", NotAfter: time.Now().Add(-time.Minute)}).CertPEM())
	r := running(t, file.Options{CA: dir})
	assert.Len(t, r.Snapshot().Warnings, 1, "an expired root among others is no news")

	require.NoError(t, os.Remove(filepath.Join(dir, "old.pem")))
	require.NoError(t, r.Reload(t.Context()))
	require.NoError(t, os.Remove(filepath.Join(dir, "a.pem")))
	require.ErrorContains(t, r.Reload(t.Context()), "is a directory with no CA certificate")
	assert.True(t, trusts("a")(r.Snapshot()))
}
