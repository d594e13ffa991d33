package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/internal/testing/testcluster"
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
	// command is the livecert program, and kubeconfig its way to the cluster.
	command, kubeconfig string
}

func (d *demo) run(ctx context.Context, replicas, rotations int) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer d.running.Wait()
	defer cancel()
	d.fleet, err = fleet.New()
	if err != nil {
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
	fmt.Printf("Sending admissions, each with a handshake of its own (Settle %s, Overlap %s)\n", settle, overlap)
	if _, err := d.awaitNewIssuer(ctx, ""); err != nil {
		return err
	}
	if err := d.livecert(ctx, "status", secretName); err != nil {
		return err
	}
	for i := range rotations {
		if err := d.rotate(ctx); err != nil {
			return fmt.Errorf("rotation %d: %w", i+1, err)
		}
	}
	if err := d.livecert(ctx, "status", secretName); err != nil {
		return err
	}
	return d.verdict(rotations)
}

func (d *demo) install(ctx context.Context) (err error) {
	d.namespace, err = d.cluster.Namespace(ctx)
	if err != nil {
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
		d.certs = append(d.certs, certs)
		d.servers = append(d.servers, server)
	}
	began := time.Now()
	for _, certs := range d.certs {
		d.running.Go(func() { _ = certs.Start(ctx) }) // Only a second Start fails.
	}
	for _, certs := range d.certs {
		if err := testcluster.Await(ctx, func(context.Context) error { return certs.Ready(nil) }); err != nil {
			return err
		}
	}
	fmt.Printf("%d replicas agreed on a CA and were ready in %s\n", replicas, time.Since(began).Round(time.Millisecond))
	return nil
}

// livecert runs the command against the cluster, as its user would.
func (d *demo) livecert(ctx context.Context, args ...string) error {
	args = append(args, "-n", d.namespace)
	fmt.Println("\n$ livecert", strings.Join(args, " "))
	cmd := exec.CommandContext(ctx, d.command, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+d.kubeconfig)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("livecert %s: %w", args[0], err)
	}
	return nil
}

// rotate returns once every replica has served a handshake from the new CA.
func (d *demo) rotate(ctx context.Context) error {
	old := d.servers[0].Issuer()
	if err := d.livecert(ctx, "rotate", secretName, "--wait", "--timeout", "5m"); err != nil {
		return err
	}
	issuer, err := d.awaitNewIssuer(ctx, old)
	if err != nil {
		return err
	}
	calls, failures := d.load.Tally()
	fmt.Printf("\nEvery replica serves from %s; %d of %d admissions have failed\n", issuer, len(failures), calls)
	return nil
}

func (d *demo) awaitNewIssuer(ctx context.Context, old string) (issuer string, err error) {
	err = testcluster.Await(ctx, func(context.Context) error {
		issuer = d.servers[0].Issuer()
		if issuer == old || slices.ContainsFunc(d.servers, func(r *fleet.Replica) bool { return r.Issuer() != issuer }) {
			return errors.New("the replicas have not all served from a new CA")
		}
		return nil
	})
	return issuer, err
}

func (d *demo) verdict(rotations int) error {
	// The load runs a little longer, so that calls also meet the bundle without the old CA.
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
