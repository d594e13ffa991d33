package bench_test

import (
	"context"
	"crypto/tls"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

var suite testcluster.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

// A watcher is controller-runtime's CertWatcher or the drop-in.
type watcher interface {
	RegisterCallback(func(tls.Certificate))
	Start(context.Context) error
}

// A watcherKind opens a watcher on a volume. It returns the concrete type's
// GetCertificate, so that no interface call is measured with it.
type watcherKind struct {
	name string
	open func(testing.TB, *testfs.Volume) (watcher, rig.GetCertificate)
}

func watcherKinds() []watcherKind {
	return []watcherKind{{"impl=upstream", openUpstream}, {"impl=livecert", openDropIn}}
}

func openUpstream(tb testing.TB, volume *testfs.Volume) (watcher, rig.GetCertificate) {
	w, err := upstream.New(volume.Path(testfs.CertName), volume.Path(testfs.KeyName))
	require.NoError(tb, err)
	return w, w.GetCertificate
}

func openDropIn(tb testing.TB, volume *testfs.Volume) (watcher, rig.GetCertificate) {
	w, err := certwatcher.New(volume.Path(testfs.CertName), volume.Path(testfs.KeyName))
	require.NoError(tb, err)
	return w, w.GetCertificate
}

func (k watcherKind) start(tb testing.TB, volume *testfs.Volume) (watcher, rig.GetCertificate) {
	w, get := k.open(tb, volume)
	rig.Run(tb, w.Start)
	// Upstream adds its watches in Start, and gives no sign when it has.
	time.Sleep(50 * time.Millisecond)
	return w, get
}

// An atomicLoad is the least that a certificate which can change could cost.
type atomicLoad struct {
	current atomic.Pointer[tls.Certificate]
	// The other methods are never called.
	provider.CertificateProvider
}

func newAtomicLoad(cert tls.Certificate) *atomicLoad {
	var a atomicLoad
	a.current.Store(&cert)
	return &a
}

func (a *atomicLoad) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return a.current.Load(), nil
}

func pairIn(volume *testfs.Volume) file.Pair {
	return file.Pair{Cert: volume.Path(testfs.CertName), Key: volume.Path(testfs.KeyName)}
}

func createSecret(tb testing.TB, cluster *testcluster.Cluster, cert *testcerts.Cert) *corev1.Secret {
	name := rig.NewSecretName(tb, cluster)
	object := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}, Data: testfs.PairFiles(cert)}
	require.NoError(tb, cluster.Client.Create(tb.Context(), object))
	return object
}

type keyType struct {
	name string
	kind testcerts.KeyType
}

func keyTypes() []keyType {
	return []keyType{{"key=ECDSA", testcerts.ECDSA}, {"key=RSA", testcerts.RSA}}
}

// twoLeaves returns certificates to alternate between.
func twoLeaves(kind testcerts.KeyType) [2]*testcerts.Cert {
	ca, spec := testcerts.NewCA("bench"), testcerts.Spec{Hosts: []string{rig.Host}, KeyType: kind}
	return [2]*testcerts.Cert{ca.Issue(spec), ca.Issue(spec)}
}
