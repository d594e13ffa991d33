package cachange

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/provider/secret"
)

// A Pod is what a replica has to work with.
type Pod struct {
	Config *rest.Config
	// Namespace is also the name of the webhook configuration.
	Namespace, Secret string
	Volume            *testfs.Volume
}

// An Opener returns a provider that has not been started.
type Opener func(Pod) (provider.CertificateProvider, error)

// FromSecret watches the Secret.
func FromSecret(p Pod) (provider.CertificateProvider, error) {
	return secret.New(p.Config, secret.Options{Namespace: p.Namespace, Names: []string{p.Secret}})
}

// FromMount watches the volume.
func FromMount(p Pod) (provider.CertificateProvider, error) {
	pair := file.Pair{Cert: p.Volume.Path(testfs.CertName), Key: p.Volume.Path(testfs.KeyName)}
	return file.New(file.Options{Pairs: []file.Pair{pair}, CA: p.Volume.Path(testfs.CAName)})
}

// Guarded puts a Guard around source, with times that keep a run short and
// still outlast the stalls of a loaded machine.
func Guarded(source Opener, inject bool) Opener {
	return func(p Pod) (provider.CertificateProvider, error) {
		certs, err := source(p)
		if err != nil {
			return nil, err
		}
		return cabundle.Guard(p.Config, certs, cabundle.GuardOptions{
			Targets: []cabundle.Target{cabundle.ValidatingWebhook(p.Namespace)},
			Inject:  inject, Settle: 2 * time.Second, Overlap: 8 * time.Second,
		})
	}
}

type pod struct {
	certs   provider.CertificateProvider
	lag     time.Duration
	updates chan update
	stop    func()
}

type update struct {
	files testfs.Files
	due   time.Time
}

// startPod returns once the pod is ready.
func (r *run) startPod(ctx context.Context, lag time.Duration) error {
	p := &pod{lag: lag, updates: make(chan update, Changes)}
	volume := testfs.NewVolume(r.tb.TempDir())
	if err := r.schedule(p, volume); err != nil {
		return err
	}
	replica, err := r.namespace.Pods().Add(p.certs, nil)
	if err != nil {
		return err
	}
	stopCerts := fixture.Run(r.tb, fixture.Quietly(p.certs.Start))
	stopUpdates := fixture.Run(r.tb, func(ctx context.Context) error { return p.deliverUpdates(ctx, volume) })
	p.stop = sync.OnceFunc(func() {
		replica.Stop()
		stopCerts()
		stopUpdates()
	})
	r.tb.Cleanup(p.stop)
	return testcluster.Await(ctx, func(context.Context) error { return p.certs.Ready(nil) })
}

// deliverUpdates plays the kubelet, which writes each version of the Secret when it is due.
func (p *pod) deliverUpdates(ctx context.Context, volume *testfs.Volume) error {
	for {
		select {
		case u := <-p.updates:
			time.Sleep(time.Until(u.due))
			if err := volume.Write(u.files); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}

// schedule gives a new pod the Secret as it is now, as the kubelet does.
func (r *run) schedule(p *pod, volume *testfs.Volume) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := volume.Write(r.secret.Data); err != nil {
		return err
	}
	p.certs, err = r.Open(Pod{r.Cluster.Config, r.secret.Namespace, r.secret.Name, volume})
	if err != nil {
		return err
	}
	r.pods = append(r.pods, p)
	r.started++
	return nil
}

// startChurn is a rolling update with no end: a new pod, then one less.
func (r *run) startChurn() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var churning sync.WaitGroup
	churning.Go(func() {
		for i := 0; r.Churn && ctx.Err() == nil; i++ {
			err := r.startPod(ctx, r.MountLags[i%replicas])
			if ctx.Err() != nil {
				return
			}
			if err != nil {
				r.tb.Errorf("start a pod: %v", err)
				return
			}
			r.mu.Lock()
			oldest := r.pods[0]
			r.pods = r.pods[1:]
			r.mu.Unlock()
			oldest.stop()
		}
	})
	stop = func() {
		cancel()
		churning.Wait()
	}
	r.tb.Cleanup(stop)
	return stop
}
