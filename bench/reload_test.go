package bench_test

import (
	"context"
	"crypto/tls"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
)

// BenchmarkKubeletSwap times a volume's update from its first write, so the
// kubelet's own work is part of both figures.
func BenchmarkKubeletSwap(b *testing.B) {
	for _, key := range keyTypes() {
		for _, kind := range watcherKinds() {
			b.Run(key.name+"/"+kind.name, func(b *testing.B) {
				leaves := twoLeaves(key.kind)
				volume := rig.NewVolume(b, leaves[0])
				w, get := kind.start(b, volume)
				arrived := make(arrivals, 1)
				w.RegisterCallback(func(tls.Certificate) { arrived.note() })
				arrived.next(b)
				timeChanges(b, leaves, arrived, volume.Write, get)
			})
		}
	}
}

// BenchmarkSecretWrite times an update from before it is sent to the API server.
func BenchmarkSecretWrite(b *testing.B) {
	for _, kind := range []struct {
		name   string
		follow func(*testing.B, *corev1.Secret, arrivals) rig.GetCertificate
	}{{"impl=informer", followWithInformer}, {"impl=livecert", followWithProvider}} {
		b.Run(kind.name, func(b *testing.B) {
			cluster, leaves := suite.Cluster(b), twoLeaves(testcerts.ECDSA)
			object := createSecret(b, cluster, leaves[0])
			arrived := make(arrivals, 1)
			timeChanges(b, leaves, arrived, func(files testfs.Files) error {
				object.Data = files
				return cluster.Client.Update(b.Context(), object)
			}, kind.follow(b, object, arrived))
		})
	}
}

// followWithInformer only takes delivery. Parsing waits until the clock has stopped.
func followWithInformer(b *testing.B, object *corev1.Secret, arrived arrivals) rig.GetCertificate {
	clientset, err := kubernetes.NewForConfig(suite.Cluster(b).Config)
	require.NoError(b, err)
	byName := fields.OneTermEqualSelector("metadata.name", object.Name)
	informer := cache.NewSharedInformer(cache.NewListWatchFromClient(clientset.CoreV1().RESTClient(), "secrets", object.Namespace, byName), &corev1.Secret{}, 0)
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { arrived.note() }})
	require.NoError(b, err)
	rig.Run(b, func(ctx context.Context) error {
		informer.RunWithContext(ctx)
		return nil
	})
	require.True(b, cache.WaitForCacheSync(b.Context().Done(), informer.HasSynced))
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		data := informer.GetStore().List()[0].(*corev1.Secret).Data
		cert, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
		return &cert, err
	}
}

func followWithProvider(b *testing.B, object *corev1.Secret, arrived arrivals) rig.GetCertificate {
	p, err := secret.New(suite.Cluster(b).Config, secret.Options{Namespace: object.Namespace, Names: []string{object.Name}})
	require.NoError(b, err)
	rig.Serve(b, p)
	arrived.follow(b, p)
	return p.GetCertificate
}

// arrivals carries the moments at which changes went into service.
type arrivals chan time.Time

func (a arrivals) note() { a <- time.Now() }

func (a arrivals) next(b *testing.B) time.Time {
	select {
	case at := <-a:
		return at
	case <-time.After(rig.Patience):
		b.Fatal("the change was never served")
		return time.Time{}
	}
}

func (a arrivals) follow(b *testing.B, p provider.CertificateProvider) {
	last := p.Snapshot()
	rig.Run(b, func(ctx context.Context) error {
		for {
			select {
			case <-last.Changed():
			case <-ctx.Done():
				return nil
			}
			reloads := last.Counts.Reloads
			if last = p.Snapshot(); last.Counts.Reloads != reloads {
				a.note()
			}
		}
	})
}

// timeChanges writes the leaves in turn, starting with the second.
func timeChanges(b *testing.B, leaves [2]*testcerts.Cert, arrived arrivals, write func(testfs.Files) error, get rig.GetCertificate) {
	var latencies rig.Latencies
	for turn := 1; b.Loop(); turn++ {
		leaf := leaves[turn%2]
		files := testfs.PairFiles(leaf)
		began := time.Now()
		require.NoError(b, write(files))
		latencies = append(latencies, arrived.next(b).Sub(began))

		served, err := get(nil)
		require.NoError(b, err)
		require.Equal(b, leaf.X509.Raw, served.Certificate[0])
		// Real changes are far apart, so each must find the watcher at rest.
		time.Sleep(3 * time.Millisecond)
	}
	latencies.Report(b)
}
