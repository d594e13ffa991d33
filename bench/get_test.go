package bench_test

import (
	"context"
	"crypto/tls"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/provider/poll"
	"github.com/livecert/livecert/provider/secret"
)

// BenchmarkGetCertificate has one certificate. Each row measures the atomic load
// again, reached in the same way: a watcher's method goes into a tls.Config as
// it is, and a provider's through ServerTLS, which adds an interface call.
func BenchmarkGetCertificate(b *testing.B) {
	leaf := testcerts.NewCA("bench").Leaf(rig.Host)
	b.Run("via=certwatcher", func(b *testing.B) {
		_, ours := watcherKind{open: openDropIn}.start(b, rig.NewVolume(b, leaf))
		_, theirs := watcherKind{open: openUpstream}.start(b, rig.NewVolume(b, leaf))
		questions := rig.Questions(b, []string{rig.Host}, []tls.Certificate{leaf.TLS()})
		b.Run("impl=atomic", func(b *testing.B) { rig.Lookups(b, newAtomicLoad(leaf.TLS()).GetCertificate, questions) })
		b.Run("impl=compare", func(b *testing.B) { rig.Lookups(b, newLoadAndCompare(leaf.TLS()).GetCertificate, questions) })
		b.Run("impl=livecert", func(b *testing.B) { rig.Lookups(b, ours, questions) })
		b.Run("impl=upstream", func(b *testing.B) { rig.Lookups(b, theirs, questions) })
	})
	for _, via := range providerKinds(leaf) {
		b.Run("via="+via.name, func(b *testing.B) {
			p, err := via.open(b)
			require.NoError(b, err)
			rig.Serve(b, p)
			compareWithAtomicLoad(b, p)
		})
	}
	b.Run("via=rotator", func(b *testing.B) { compareWithAtomicLoad(b, rig.DefaultRotator(b, suite.Cluster(b))) })
	b.Run("via=guard", func(b *testing.B) { compareWithAtomicLoad(b, startGuard(b)) })
}

func compareWithAtomicLoad(b *testing.B, p provider.CertificateProvider) {
	cert := *p.Snapshot().Certificates[0].TLS
	questions := rig.Questions(b, []string{rig.Host}, []tls.Certificate{cert})
	b.Run("impl=atomic", func(b *testing.B) { rig.Lookups(b, installed(newAtomicLoad(cert)), questions) })
	b.Run("impl=compare", func(b *testing.B) { rig.Lookups(b, installed(newLoadAndCompare(cert)), questions) })
	b.Run("impl=livecert", func(b *testing.B) { rig.Lookups(b, installed(p), questions) })
}

// A loadAndCompare is the least that noticing an uncovered name could cost: an
// atomic load and one string comparison.
type loadAndCompare struct {
	current   atomic.Pointer[namedCertificate]
	uncovered atomic.Uint64
	// The other methods are never called.
	provider.CertificateProvider
}

type namedCertificate struct {
	name string
	cert *tls.Certificate
}

func newLoadAndCompare(cert tls.Certificate) *loadAndCompare {
	var l loadAndCompare
	// Strings that share their bytes would be equal without being compared.
	l.current.Store(&namedCertificate{name: strings.Clone(rig.Host), cert: &cert})
	return &l
}

func (l *loadAndCompare) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	current := l.current.Load()
	if hello != nil && hello.ServerName != current.name {
		l.uncovered.Add(1)
	}
	return current.cert, nil
}

// installed returns the function that a server gets from p.
func installed(p provider.CertificateProvider) rig.GetCertificate {
	var config tls.Config
	provider.ServerTLS(p)(&config)
	return config.GetCertificate
}

type providerKind struct {
	name string
	open func(*testing.B) (provider.CertificateProvider, error)
}

func providerKinds(leaf *testcerts.Cert) []providerKind {
	return []providerKind{
		{"static", func(*testing.B) (provider.CertificateProvider, error) { return provider.Static(leaf.TLS()) }},
		{"file", func(b *testing.B) (provider.CertificateProvider, error) {
			return file.New(file.Options{Pairs: []file.Pair{pairIn(rig.NewVolume(b, leaf))}, Logger: rig.Silent()})
		}},
		{"poll", func(*testing.B) (provider.CertificateProvider, error) {
			pair := provider.Pair{Cert: provider.Blob{Data: leaf.CertPEM()}, Key: provider.Blob{Data: leaf.KeyPEM()}}
			return poll.New(func(context.Context) (provider.Content, error) {
				return provider.Content{Pairs: []provider.Pair{pair}}, nil
			}, poll.Options{})
		}},
		{"secret", func(b *testing.B) (provider.CertificateProvider, error) {
			cluster := suite.Cluster(b)
			object := createSecret(b, cluster, leaf)
			return secret.New(cluster.Config, secret.Options{Namespace: object.Namespace, Names: []string{object.Name}})
		}},
	}
}

// BenchmarkAllCores calls GetCertificate from every core. The time is that of
// the whole run over the number of calls, so it falls as cores are added unless
// they contend.
func BenchmarkAllCores(b *testing.B) {
	leaves, hello := twoLeaves(testcerts.ECDSA), rig.Hellos(b, rig.Host)[0]
	for _, state := range []string{"idle", "reloading"} {
		for _, kind := range watcherKinds() {
			b.Run("files="+state+"/"+kind.name, func(b *testing.B) {
				volume := rig.NewVolume(b, leaves[0])
				w, get := kind.start(b, volume)
				if state == "reloading" {
					keepReloading(b, w, volume, leaves)
				}
				askFromAllCores(b, get, hello)
			})
		}
	}
	b.Run("files=idle/impl=atomic", func(b *testing.B) { askFromAllCores(b, newAtomicLoad(leaves[0].TLS()).GetCertificate, hello) })
}

//go:noinline
func askFromAllCores(b *testing.B, get rig.GetCertificate, hello *tls.ClientHelloInfo) {
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if cert, _ := get(hello); cert == nil {
				b.Error("nothing was served")
				return
			}
		}
	})
	b.StopTimer()
}

// keepReloading swaps the volume as often as the busy cores let it, up to a
// hundred times a second.
func keepReloading(b *testing.B, w watcher, volume *testfs.Volume, leaves [2]*testcerts.Cert) {
	served := make(chan struct{}, 1)
	w.RegisterCallback(func(tls.Certificate) {
		select {
		case served <- struct{}{}:
		default:
		}
	})
	rig.Run(b, func(ctx context.Context) error {
		for turn := 1; ; turn++ {
			select {
			case <-served:
			case <-ctx.Done():
				return nil
			}
			time.Sleep(10 * time.Millisecond)
			if err := volume.Write(testfs.PairFiles(leaves[turn%2])); err != nil {
				return err
			}
		}
	})
}

// BenchmarkHandshake puts GetCertificate in proportion.
func BenchmarkHandshake(b *testing.B) {
	ca := testcerts.NewCA("bench")
	leaf := ca.Leaf(rig.Host)
	for _, kind := range watcherKinds() {
		b.Run(kind.name, func(b *testing.B) {
			_, get := kind.start(b, rig.NewVolume(b, leaf))
			rig.Handshakes(b, get, testcerts.Pool(ca))
		})
	}
}
