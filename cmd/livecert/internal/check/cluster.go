package check

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/pki/trust"
)

// workers bounds the requests and handshakes that are under way.
const workers = 32

// A cluster has the clients and the settings for checking one cluster.
type cluster struct {
	config  *rest.Config
	dynamic dynamic.Interface
	typed   kubernetes.Interface

	dial             dialFunc
	direct           bool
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
	}
	if err != nil {
		return nil, err
	}
	address, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	c := &cluster{
		config:           config,
		dial:             dial,
		direct:           o.direct,
		handshakeTimeout: o.timeout,
		namespace:        o.connection.Namespace(),
		onLoopback:       trust.IsLoopback(address.Hostname()),
	}
	c.dynamic, err = dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	c.typed, err = kubernetes.NewForConfig(config)
	return c, err
}

// check returns a result for each entry of the selected objects. It resolves each
// server and probes each endpoint only once, however many entries share it.
func (c *cluster) check(ctx context.Context, selections []selection) []result {
	var found listing
	for _, listed := range oncePer(ctx, selections, c.list) {
		found.entries = append(found.entries, listed.entries...)
		found.results = append(found.results, listed.results...)
	}
	c.routeThroughAggregator(ctx, found.entries)
	if c.namespace != "" {
		found = found.inNamespace(c.namespace, selections)
	}

	var servers []server
	for _, e := range found.entries {
		if !e.callsAPIServer() {
			servers = append(servers, serverOf(e))
		}
	}
	resolutions := oncePer(ctx, servers, c.resolve)

	var endpoints []endpoint
	for _, resolved := range resolutions {
		endpoints = append(endpoints, resolved.endpoints...)
	}
	answers := oncePer(ctx, endpoints, c.probe)

	now := time.Now()
	results := found.results
	for _, e := range found.entries {
		results = append(results, judgeEntry(e, resolutions[serverOf(e)], answers, now))
	}
	return results
}

// oncePer calls do for each distinct key, a few at a time.
func oncePer[K comparable, V any](ctx context.Context, keys []K, do func(context.Context, K) V) map[K]V {
	distinct := sets.New(keys...).UnsortedList()
	var mu sync.Mutex
	values := map[K]V{}
	// The pool goes on after ctx has ended, so that every key gets a value, if only a failure.
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), workers, len(distinct), func(i int) {
		value := do(ctx, distinct[i])
		mu.Lock()
		defer mu.Unlock()
		values[distinct[i]] = value
	})
	return values
}
