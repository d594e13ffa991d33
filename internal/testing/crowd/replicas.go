package crowd

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/kube/kubeclient"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/cachange"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// An Issuer is Guard with Inject, or the rotator.
type Issuer struct {
	// Open returns a replica that has not been started.
	Open func(*rest.Config, *conformance.Reports) (provider.CertificateProvider, error)
	// AddCA gives all replicas a second CA, and leaves it at that.
	AddCA func(context.Context) error
}

// Guard returns replicas of Guard around a volume in dir.
func Guard(namespace string, t cabundle.Target, dir string) (Issuer, error) {
	ca := testcerts.NewCA("first")
	volume := testfs.NewVolume(dir)
	files := testfs.PairFiles(ca.Leaf(Host(namespace)))
	files[testfs.CAName] = ca.CertPEM()
	return Issuer{
		Open: func(cfg *rest.Config, reports *conformance.Reports) (provider.CertificateProvider, error) {
			source, err := cachange.FromMount(cachange.Pod{Volume: volume})
			if err != nil {
				return nil, err
			}
			return cabundle.Guard(cfg, source, cabundle.GuardOptions{Targets: []cabundle.Target{t}, Inject: true, Logger: reports.Logger(), OnError: reports.OnError})
		},
		AddCA: func(context.Context) error {
			files[testfs.CAName] = slices.Concat(ca.CertPEM(), testcerts.NewCA("second").CertPEM())
			return volume.Write(files)
		},
	}, volume.Write(files)
}

// Rotator returns replicas of the rotator. It asks for a rotation through admin.
func Rotator(namespace string, t cabundle.Target, admin client.Client) Issuer {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "tls"}}
	return Issuer{
		Open: func(cfg *rest.Config, reports *conformance.Reports) (provider.CertificateProvider, error) {
			return rotator.New(cfg, rotator.Options{
				Secret: client.ObjectKeyFromObject(secret), DNSNames: []string{Host(namespace)}, Targets: []cabundle.Target{t},
				Settle: time.Hour, Overlap: 2 * time.Hour, Logger: reports.Logger(), OnError: reports.OnError,
			})
		},
		AddCA: func(ctx context.Context) error {
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"1"}}}`, rotator.RotateAnnotation)
			return admin.Patch(ctx, secret.DeepCopy(), client.RawPatch(types.MergePatchType, patch))
		},
	}
}

// Cost is what the replicas did, in all, to get a CA into every object.
type Cost struct {
	Traffic
	Took time.Duration
	// Log has their lines, and Errors what they gave to OnError.
	Log    []string
	Errors []error
}

// Run starts replicas, waits until they are ready, and then adds a CA.
func (c *Crowd) Run(issuer Issuer, replicas int) (install, change Cost) {
	var reports conformance.Reports
	var running []provider.CertificateProvider
	wire := &Wire{Resource: target.Spec(c.Target).Resource().Resource}
	var logged, failed int
	measure := func(cas int, begin func()) Cost {
		began := time.Now()
		begin()
		c.await(func(context.Context) error { return wire.expectAccepted(len(c.objects)) })
		cost := Cost{Took: time.Since(began)}
		c.await(func(ctx context.Context) error { return c.allHold(ctx, running[0].Snapshot().CAs, cas) })
		for _, p := range running {
			c.await(func(context.Context) error { return errors.Join(p.Ready(nil), wire.expectQuiet()) })
		}
		cost.Traffic = wire.Take()
		cost.Log = reports.Lines("")[logged:]
		cost.Errors = reports.Errors()[failed:]
		logged += len(cost.Log)
		failed += len(cost.Errors)
		return cost
	}
	install = measure(1, func() {
		for range replicas {
			p, err := issuer.Open(wire.Tap(c.cluster.Config), &reports)
			require.NoError(c.tb, err)
			fixture.Run(c.tb, p.Start)
			running = append(running, p)
		}
	})
	return install, measure(2, func() { require.NoError(c.tb, issuer.AddCA(c.tb.Context())) })
}

// await is more patient the more objects there are.
func (c *Crowd) await(try func(context.Context) error) {
	err := testcluster.Await(c.tb.Context(), try)
	for i := 0; err != nil && i < len(c.objects)/250; i++ {
		err = testcluster.Await(c.tb.Context(), try)
	}
	require.NoError(c.tb, err)
}

// allHold reads the objects, to see that each has the count CAs of a replica.
func (c *Crowd) allHold(ctx context.Context, cas []*x509.Certificate, count int) error {
	if len(cas) != count {
		return fmt.Errorf("a replica has %d CAs, not %d", len(cas), count)
	}
	targets, disconnect, err := kubeclient.Connect(c.cluster.Config)
	if err != nil {
		return err
	}
	defer disconnect()
	spec := target.Spec(c.Target)
	cache := targets.NewCache(&kubewatch.Group{}, spec)
	if err := cache.Refresh(ctx, spec); err != nil {
		return err
	}
	objects := cache.Objects()
	if len(objects) != len(c.objects) {
		return fmt.Errorf("read %d of %d objects", len(objects), len(c.objects))
	}
	for _, o := range objects {
		for _, ca := range cas {
			if !slices.ContainsFunc(o.Bundles[0].Trusted, ca.Equal) {
				return fmt.Errorf("%s lacks %s", o.Spec, ca.Subject)
			}
		}
	}
	return nil
}
