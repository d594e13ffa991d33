package file_test

import (
	"crypto/tls"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider/file"
)

func hostName(i int) string { return fmt.Sprintf("host%d.test", i) }

func TestThousandPairs(t *testing.T) {
	requireLinux(t)
	const count = 1000
	if inotifyLimit(t, "max_user_watches") < 16*count {
		t.Skip("this would take too many of the machine's inotify watches")
	}
	root, ca := t.TempDir(), testcerts.NewCA("root")
	certs, pairs := make([]*testcerts.Cert, count), make([]file.Pair, count)
	for i := range pairs {
		certs[i] = ca.Leaf(hostName(i))
		pairs[i] = writePair(t, filepath.Join(root, hostName(i)), certs[i])
	}
	instances := handles(t).Instances
	r := newRig(t).open(file.Options{Pairs: pairs})
	assert.LessOrEqual(t, handles(t).Instances, instances+1)

	// Parsing allocates, so allocations show how many pairs were parsed.
	allocationsAfterRespelling := func(n int) uint64 {
		for i := range n {
			write(t, pairs[i].Cert, append(certs[i].CertPEM(), '\n'))
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		require.NoError(t, r.Reload(t.Context()))
		runtime.ReadMemStats(&after)
		return after.Mallocs - before.Mallocs
	}
	one, all := allocationsAfterRespelling(1), allocationsAfterRespelling(count)
	assert.Less(t, one, all/2)

	before := r.start().Snapshot()
	renewed := ca.Leaf(hostName(count - 1))
	writePair(t, filepath.Dir(pairs[count-1].Cert), renewed)
	r.awaitServed(renewed)
	for i, cert := range r.Snapshot().Certificates[:count-1] {
		require.Same(t, before.Certificates[i].TLS, cert.TLS)
	}
	assert.Equal(t, 1, r.notifier.Opens())
}

func TestTenThousandCertificates(t *testing.T) {
	requireLinux(t)
	if testing.Short() {
		t.Skip("TestThousandPairs is the short form")
	}
	const count = 10_000
	if inotifyLimit(t, "max_user_watches") < 4*count {
		t.Skip("this would take too many of the machine's inotify watches")
	}
	dir, ca, key := t.TempDir(), testcerts.NewCA("root"), testcerts.NewKey(testcerts.ECDSA)
	issue := func(i int) (*testcerts.Cert, []byte) {
		cert := ca.Issue(testcerts.Spec{Hosts: []string{hostName(i)}, Key: key})
		return cert, slices.Concat(cert.CertPEM(), cert.KeyPEM())
	}
	pairs := make([]file.Pair, count)
	for i := range pairs {
		pairs[i].Cert = filepath.Join(dir, hostName(i))
		_, data := issue(i)
		write(t, pairs[i].Cert, data)
	}
	r := running(t, file.Options{Pairs: pairs})
	require.Len(t, r.Snapshot().Certificates, count)
	require.NoError(t, r.Snapshot().WatchErr)

	renewed, data := issue(count / 2)
	renameOver(t, pairs[count/2].Cert, data)
	r.awaitServed(renewed)
	for i := range count {
		served, err := r.GetCertificate(&tls.ClientHelloInfo{ServerName: hostName(i)})
		require.NoError(t, err)
		require.Equal(t, hostName(i), served.Leaf.DNSNames[0])
	}
}
