package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/cabundle"
	testcluster "github.com/livecert/livecert/internal/testing/cluster"
	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

const (
	serviceName = "webhook"
	secretName  = "webhook-tls"
	settle      = 2 * time.Second
	overlap     = 4 * time.Second
	callers     = 2
	pause       = 10 * time.Millisecond
)

type demo struct {
	cluster   *testcluster.Cluster
	namespace string
	fleet     *fleet.Fleet
	certs     []provider.CertificateProvider
	servers   []*fleet.Replica
	running   sync.WaitGroup
	load      *fleet.Load
	began     time.Time
	shown     state
}

func (d *demo) run(ctx context.Context, replicas, rotations int) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer d.running.Wait()
	defer cancel()
	if d.fleet, err = fleet.New(); err != nil {
		return err
	}
	defer d.fleet.Close()
	if err := d.install(ctx); err != nil {
		return fmt.Errorf("install the webhook: %w", err)
	}
	if err := d.startReplicas(ctx, replicas); err != nil {
		return fmt.Errorf("start the replicas: %w", err)
	}

	admit := func(ctx context.Context) error { return d.cluster.Admit(ctx, d.namespace) }
	if err := testcluster.Await(ctx, admit); err != nil {
		return fmt.Errorf("make the first admission: %w", err)
	}
	d.load = fleet.StartLoad(callers, pause, admit)
	defer d.load.Stop()
	fmt.Printf("Sending admissions, each with a handshake of its own (Settle %s, Overlap %s)\n\n", settle, overlap)
	fmt.Printf("%6s  %-8s  %7s  %-24s  %10s  %6s\n", "TIME", "PHASE", "TRUSTED", "SERVED FROM", "ADMISSIONS", "FAILED")
	if err := d.follow(ctx, ""); err != nil {
		return err
	}
	for i := range rotations {
		if err := d.rotate(ctx, i+1); err != nil {
			return fmt.Errorf("rotation %d: %w", i+1, err)
		}
	}
	return d.verdict(rotations)
}

func (d *demo) install(ctx context.Context) (err error) {
	if d.namespace, err = d.cluster.Namespace(ctx); err != nil {
		return err
	}
	if err := d.cluster.LoopbackService(ctx, d.namespace, serviceName); err != nil {
		return err
	}
	return d.cluster.Client.Create(ctx, testcluster.ValidatingWebhook(d.namespace, serviceName, d.fleet.Port(), nil))
}

func (d *demo) startReplicas(ctx context.Context, replicas int) error {
	for range replicas {
		certs, err := rotator.New(d.cluster.Config, rotator.Options{
			Secret:  types.NamespacedName{Namespace: d.namespace, Name: secretName},
			Service: types.NamespacedName{Name: serviceName},
			Targets: []cabundle.Target{cabundle.ValidatingWebhook(d.namespace)},
			Settle:  settle,
			Overlap: overlap,
			Logger:  logr.FromSlogHandler(slog.DiscardHandler),
			OnError: func(err error) { fmt.Println("A replica reports:", err) },
		})
		if err != nil {
			return err
		}
		server, err := d.fleet.Add(certs, nil)
		if err != nil {
			return err
		}
		d.certs, d.servers = append(d.certs, certs), append(d.servers, server)
	}
	d.began = time.Now()
	for _, certs := range d.certs {
		d.running.Go(func() { _ = certs.Start(ctx) }) // Only a second Start fails.
	}
	for _, certs := range d.certs {
		if err := testcluster.Await(ctx, func(context.Context) error { return certs.Ready(nil) }); err != nil {
			return err
		}
	}
	fmt.Printf("%d replicas agreed on a CA and were ready in %s\n", replicas, time.Since(d.began).Round(time.Millisecond))
	return nil
}

// rotate does what kubectl annotate would, and follows the result.
func (d *demo) rotate(ctx context.Context, number int) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"%d"}}}`, rotator.RotateAnnotation, number)
	if _, err := d.cluster.Clientset.CoreV1().Secrets(d.namespace).Patch(ctx, secretName, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	return d.follow(ctx, d.shown.issuer)
}

// A state is how far one replica has come.
type state struct {
	phase   provider.Phase
	trusted int
	issuer  string
}

// follow prints each state that all replicas share, until they are steady on
// another CA than old.
func (d *demo) follow(ctx context.Context, old string) error {
	return testcluster.Await(ctx, func(context.Context) error {
		if now, shared := d.state(); shared && now != d.shown {
			d.shown = now
			calls, failures := d.load.Tally()
			fmt.Printf("%5.1fs  %-8s  %7d  %-24s  %10d  %6d\n",
				time.Since(d.began).Seconds(), now.phase, now.trusted, now.issuer, calls, len(failures))
		}
		if d.shown.phase != provider.PhaseSteady || d.shown.issuer == old {
			return errors.New("the replicas have not all served from a new CA")
		}
		return nil
	})
}

// state is shared if every replica is in it, and has had a handshake that shows so.
func (d *demo) state() (now state, shared bool) {
	for i, certs := range d.certs {
		s := certs.Snapshot()
		mine := state{s.Rotations[0].Phase, len(s.CAs), s.Certificates[0].TLS.Leaf.Issuer.CommonName}
		if i > 0 && mine != now || d.servers[i].Issuer() != mine.issuer {
			return state{}, false
		}
		now = mine
	}
	return now, true
}

func (d *demo) verdict(rotations int) error {
	// The bundle without the old CA has to be tried too.
	time.Sleep(settle)
	d.load.Stop()
	handshakes := d.fleet.Handshakes()
	fmt.Println()
	for _, issuer := range slices.Sorted(maps.Keys(handshakes)) {
		fmt.Printf("%d handshakes served from %s\n", handshakes[issuer], issuer)
	}
	calls, failures := d.load.Tally()
	fmt.Printf("%d of %d admissions failed\n", len(failures), calls)
	switch {
	case len(failures) > 0:
		return fmt.Errorf("the first failed admission: %w", failures[0])
	case len(handshakes) != rotations+1:
		return errors.New("the served CA did not change with each rotation")
	default:
		return nil
	}
}
