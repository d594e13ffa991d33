package file_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

func TestBadFileIsNamedAndTheLastGoodStays(t *testing.T) {
	sparse := func(path string) error {
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return err
		}
		return os.Truncate(path, 1<<32)
	}
	for _, bad := range []struct {
		name, cause string
		create      func(path string) error
	}{
		{"garbage", "PEM", func(path string) error { return os.WriteFile(path, []byte("\x00garbage"), 0o600) }},
		{"nothing", "no such file", func(string) error { return nil }},
		{"FIFO", "is a FIFO", func(path string) error { return syscall.Mkfifo(path, 0o600) }},
		{"directory", "is a directory", func(path string) error { return os.Mkdir(path, 0o700) }},
		{"endless device", "is a device", func(path string) error { return os.Symlink("/dev/zero", path) }},
		{"link loop", "is there a loop", func(path string) error { return os.Symlink(filepath.Base(path), path) }},
		{"dangling link", "no such file", func(path string) error { return os.Symlink("nowhere", path) }},
		{"huge", "too large", sparse},
	} {
		for _, name := range []string{testfs.CertName, testfs.KeyName, testfs.CAName} {
			t.Run(bad.name+" as "+name, func(t *testing.T) {
				dir, good := t.TempDir(), newLeaf()
				opts := only(writePair(t, dir, good))
				opts.CA, opts.WriteGrace = filepath.Join(dir, testfs.CAName), off
				write(t, opts.CA, testcerts.NewCA("root").CertPEM())
				r := running(t, opts)

				path := filepath.Join(dir, name)
				require.NoError(t, os.Remove(path))
				require.NoError(t, bad.create(path))
				s := r.await("an error that says "+bad.cause, func(s *provider.Snapshot) bool {
					return loadFailed(s) && strings.Contains(s.LoadErr.Error(), bad.cause)
				})
				require.ErrorContains(t, s.LoadErr, path)
				assert.True(t, serves(s, good))
				assert.Len(t, s.CAs, 1)
				require.NoError(t, r.Ready(nil))

				_, err := file.New(opts)
				require.ErrorContains(t, err, path)
				require.ErrorContains(t, err, bad.cause)

				r.settle()
				next := newLeaf()
				require.NoError(t, os.RemoveAll(path))
				write(t, opts.CA, testcerts.NewCA("root").CertPEM())
				writePair(t, dir, next)
				r.awaitServed(next)
				r.reports.AssertNoKey(t, good.KeyPEM(), err)
			})
		}
	}
}

func TestSizeLimitsAreExact(t *testing.T) {
	dir, cert, ca := t.TempDir(), newLeaf(), testcerts.NewCA("root")
	pair, caPath := writePair(t, dir, cert), filepath.Join(dir, testfs.CAName)
	write(t, caPath, ca.CertPEM())
	r := newRig(t).open(file.Options{Pairs: []file.Pair{pair}, CA: caPath})
	for _, f := range []struct {
		path string
		data []byte
		mib  int
	}{{pair.Cert, cert.CertPEM(), 1}, {pair.Key, cert.KeyPEM(), 1}, {caPath, ca.CertPEM(), 8}} {
		padded := append(bytes.Repeat([]byte("\n"), f.mib<<20+1-len(f.data)), f.data...)
		write(t, f.path, padded[1:])
		require.NoError(t, r.Reload(t.Context()))
		write(t, f.path, padded)
		require.EqualError(t, r.Reload(t.Context()), fmt.Sprintf("read %s: file is too large: the limit is %d MiB", f.path, f.mib))
		write(t, f.path, f.data)
	}
}

func TestInheritedDescriptorsAsPaths(t *testing.T) {
	cert := newLeaf()
	pair := writePair(t, t.TempDir(), cert)
	for _, path := range []string{pair.Cert, pair.Key} {
		f, err := os.Open(path)
		require.NoError(t, err)
		defer func() { _ = f.Close() }()
		require.NoError(t, os.Remove(path))
		require.NoError(t, os.Symlink(fmt.Sprint("/proc/self/fd/", f.Fd()), path))
	}
	assert.True(t, serves(newRig(t).open(only(pair)).Snapshot(), cert))
}
