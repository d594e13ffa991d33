package check

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/pki/trust"
)

// workers bounds the requests and handshakes that are under way.
const workers = 32

type cluster struct {
	config  *rest.Config
	objects dynamic.Interface
	typed   kubernetes.Interface
	dial    dialFunc
	direct  bool

	handshakeTimeout time.Duration
	// namespace, if set, limits the check to entries that call a Service there.
	namespace string
	// onLoopback is set if the API server seems to share this machine's loopback.
	onLoopback bool
}

func connect(ctx context.Context, o *options, dial dialFunc) (*cluster, error) {
	config, err := o.connection.Config(ctx, o.timeout)
	if errors.Is(err, command.ErrNoCluster) {
		return nil, fmt.Errorf("%w, or check files with --cert", err)
	} else if err != nil {
		return nil, err
	}

	c := &cluster{config: config, dial: dial, direct: o.direct, namespace: o.connection.Namespace(), handshakeTimeout: o.timeout}
	address, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	c.onLoopback = trust.IsLoopback(address.Hostname())
	if c.objects, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	c.typed, err = kubernetes.NewForConfig(config)
	return c, err
}

// check finds the entries, their endpoints and the certificates there, each
// once however many entries share it.
func (c *cluster) check(ctx context.Context, selections []selection) []result {
	var results []result
	var entries []entry
	for _, found := range oncePer(ctx, selections, c.list) {
		entries, results = append(entries, found.entries...), append(results, found.results...)
	}
	c.throughAggregator(ctx, entries)
	if c.namespace != "" {
		kept, empty := inNamespace(c.namespace, selections, entries)
		entries, results = kept, append(results, empty...)
	}
	var servers []server
	for _, e := range entries {
		if !e.callsAPIServer() {
			servers = append(servers, serverOf(e))
		}
	}
	resolved := oncePer(ctx, servers, c.resolve)
	var endpoints []endpoint
	for _, r := range resolved {
		endpoints = append(endpoints, r.endpoints...)
	}
	answers := oncePer(ctx, endpoints, c.probe)

	now := time.Now()
	for _, e := range entries {
		results = append(results, judgeEntry(e, resolved[serverOf(e)], answers, now))
	}
	return results
}

// oncePer calls do for each distinct key, a few at a time.
func oncePer[K comparable, V any](ctx context.Context, keys []K, do func(context.Context, K) V) map[K]V {
	var started sync.Map
	var mu sync.Mutex
	values := map[K]V{}
	// Every key gets its value, which after cancellation is a failure.
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), workers, len(keys), func(i int) {
		if _, repeat := started.LoadOrStore(keys[i], true); repeat {
			return
		}
		value := do(ctx, keys[i])
		mu.Lock()
		defer mu.Unlock()
		values[keys[i]] = value
	})
	return values
}
