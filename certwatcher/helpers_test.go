package certwatcher_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

const (
	patience = time.Minute
	tick     = 2 * time.Millisecond
	pollOff  = -1
)

// logs is shared, because controller-runtime's logger can be set only once.
var logs conformance.Reports

func TestMain(m *testing.M) {
	logf.SetLogger(logs.Logger())
	os.Exit(m.Run())
}

// A mount is a watcher, not yet started, on a kubelet volume.
type mount struct {
	*certwatcher.CertWatcher
	t                 *testing.T
	volume            *testfs.Volume
	certPath, keyPath string
	ca, first         *testcerts.Cert
}

func newMount(t *testing.T) *mount {
	t.Helper()
	m := &mount{t: t, volume: testfs.NewVolume(t.TempDir()), ca: testcerts.NewCA("root")}
	m.certPath, m.keyPath = m.volume.Path(testfs.CertName), m.volume.Path(testfs.KeyName)
	m.first = m.write()
	watcher, err := certwatcher.New(m.certPath, m.keyPath)
	require.NoError(t, err)
	m.CertWatcher = watcher.WithWatchInterval(pollOff)
	return m
}

func (m *mount) write() *testcerts.Cert {
	m.t.Helper()
	cert := m.ca.Leaf()
	require.NoError(m.t, m.volume.Write(testfs.PairFiles(cert)))
	return cert
}

func (m *mount) renew() *testcerts.Cert {
	m.t.Helper()
	cert := m.write()
	conformance.AwaitInService(m.t, m, cert)
	return cert
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}
