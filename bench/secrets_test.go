package bench_test

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
)

// BenchmarkLimitedClient loads 120 Secrets at client-go's default of 5 requests
// a second, beside a loop that only lists them.
func BenchmarkLimitedClient(b *testing.B) {
	for _, kind := range []struct {
		name string
		load func(*testing.B, *kubernetes.Clientset, secret.Options)
	}{
		{"impl=loop", func(b *testing.B, client *kubernetes.Clientset, opts secret.Options) {
			for _, name := range opts.Names {
				_, err := client.CoreV1().Secrets(opts.Namespace).List(b.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
				require.NoError(b, err)
			}
		}},
		{"impl=livecert", func(b *testing.B, client *kubernetes.Clientset, opts secret.Options) {
			p, err := secret.NewForClient(client.CoreV1(), opts)
			require.NoError(b, err)
			defer rig.Run(b, p.Start)()
			awaitAll(b, p, opts)
		}},
	} {
		b.Run(kind.name, func(b *testing.B) {
			opts, cfg := createSecrets(b, 120), rest.CopyConfig(suite.Cluster(b).Config)
			cfg.QPS, cfg.Burst, cfg.RateLimiter = rest.DefaultQPS, rest.DefaultBurst, nil
			for b.Loop() {
				kind.load(b, kubernetes.NewForConfigOrDie(cfg), opts)
			}
			reportOnly(b, b.Elapsed().Seconds(), "load-s")
		})
	}
}

// BenchmarkOutageLog counts the log of a 10 s outage and of the recovery.
func BenchmarkOutageLog(b *testing.B) {
	for _, count := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint("secrets=", count), func(b *testing.B) {
			var logged atomic.Int64
			opts := createSecrets(b, count)
			opts.Logger = funcr.NewJSON(func(line string) { logged.Add(int64(len(line)) + 1) }, funcr.Options{LogTimestamp: true})
			p, proxy := serveThroughProxy(b, opts)
			logged.Store(0)
			for b.Loop() {
				proxy.Refuse()
				time.Sleep(10 * time.Second)
				require.NoError(b, proxy.Restore())
				awaitAll(b, p, opts)
			}
			reportOnly(b, float64(logged.Load()), "log-bytes")
		})
	}
}

// BenchmarkThrottled counts the requests for 10 Secrets in 40 s during which
// each gets a 429 with Retry-After: 30. At rest there would be 10.
func BenchmarkThrottled(b *testing.B) {
	for _, watches := range []string{"open", "cut"} {
		b.Run("watches="+watches+"/impl=livecert", func(b *testing.B) {
			opts := createSecrets(b, 10)
			_, proxy := serveThroughProxy(b, opts)
			before := len(proxy.Requests())
			proxy.Reject(apierrors.NewTooManyRequests("slow down", 30).Status())
			if watches == "cut" {
				proxy.Cut()
			}
			for b.Loop() {
				time.Sleep(40 * time.Second)
			}
			reportOnly(b, float64(len(proxy.Requests())-before), "requests")
			b.ReportMetric(float64(len(opts.Names)-proxy.Watches()), "watches-lost")
		})
	}
}

func createSecrets(b *testing.B, count int) secret.Options {
	cluster, ca := suite.Cluster(b), testcerts.NewCA("bench")
	opts := secret.Options{Namespace: rig.NewSecretName(b, cluster).Namespace, Names: rig.Names(count)}
	for _, name := range opts.Names {
		require.NoError(b, cluster.Client.Create(b.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: opts.Namespace, Name: name}, Data: testfs.PairFiles(ca.Leaf(name)),
		}))
	}
	return opts
}

func serveThroughProxy(b *testing.B, opts secret.Options) (provider.CertificateProvider, *testcluster.Proxy) {
	proxy, err := testcluster.NewProxy(suite.Cluster(b).Config)
	require.NoError(b, err)
	b.Cleanup(proxy.Close)
	p, err := secret.New(proxy.Config, opts)
	require.NoError(b, err)
	rig.Run(b, p.Start)
	awaitAll(b, p, opts)
	rig.Await(b, func(context.Context) error { return expect(proxy.Watches(), len(opts.Names), "watches") })
	return p, proxy
}

func awaitAll(b *testing.B, p provider.CertificateProvider, opts secret.Options) {
	rig.Await(b, func(context.Context) error {
		s := p.Snapshot()
		return cmp.Or(s.WatchErr, expect(len(s.Certificates), len(opts.Names), "certificates"))
	})
}

func expect(have, want int, what string) error {
	if have != want {
		return fmt.Errorf("%d of %d %s", have, want, what)
	}
	return nil
}

// reportOnly gives total, for each turn, in place of ns/op.
func reportOnly(b *testing.B, total float64, unit string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total/float64(b.N), unit)
}
