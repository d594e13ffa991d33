package kubewatch_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

// These tests are about time, so they run in a synctest bubble: the real client,
// TLS and HTTP/2, over pipes, against a server that only injects faults. The
// tests under test/ repeat the faults against a real API server.

type fault int

const (
	none fault = iota
	refused
	blackHole
	throttled
	unavailable
	hung
	notInstalled
	endsAtOnce
	// expiring refuses a watch that does not follow a list at once.
	expiring
	// slow answers each request after eleven seconds.
	slow
	denied
)

type faultyServer struct {
	accepted chan net.Conn
	closed   chan struct{}
	// attempts counts dials and requests.
	attempts atomic.Int64
	version  atomic.Int64
	// retryAfter is what a throttled request is told, in seconds.
	retryAfter atomic.Int64
	watches    atomic.Int64

	mu     sync.Mutex
	fault  fault
	conns  []*faultyConn
	listed time.Time
}

type faultyConn struct {
	net.Conn
	silent *atomic.Bool
}

func (c faultyConn) Write(p []byte) (int, error) {
	if c.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// startServer returns the server and a config for it, which has a Timeout that
// would cut any watch.
func startServer(t *testing.T) (*faultyServer, *rest.Config) {
	t.Helper()
	s := &faultyServer{accepted: make(chan net.Conn), closed: make(chan struct{})}
	s.version.Store(1)
	s.retryAfter.Store(1)
	ca := testcerts.NewCA("api")
	server := &http.Server{
		Handler:   s,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{ca.Leaf().TLS()}, SessionTicketsDisabled: true},
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	go func() { _ = server.ServeTLS(s, "", "") }()
	t.Cleanup(func() {
		s.set(refused)
		_ = server.Close()
		time.Sleep(time.Minute) // for net/http's timers, which a bubble must outlast
	})
	return s, &rest.Config{
		Host: "https://127.0.0.1", Dial: s.dial, Timeout: 2 * time.Second,
		TLSClientConfig: rest.TLSClientConfig{CAData: ca.CertPEM()},
	}
}

// set starts a fault, and breaks the open connections as that fault would.
func (s *faultyServer) set(f fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = f
	for _, conn := range s.conns {
		if f == blackHole {
			conn.silent.Store(true)
		} else if f != none {
			_ = conn.Close()
		}
	}
}

// setGently starts a fault that spares open connections and their watches.
func (s *faultyServer) setGently(f fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = f
}

func (s *faultyServer) dial(context.Context, string, string) (net.Conn, error) {
	s.attempts.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fault == refused {
		return nil, syscall.ECONNREFUSED
	}
	silent := &atomic.Bool{}
	silent.Store(s.fault == blackHole)
	client, server := bufferedPipe()
	s.conns = append(s.conns, &faultyConn{client, silent})
	s.accepted <- faultyConn{server, silent}
	return faultyConn{client, silent}, nil
}

// bufferedPipe lets both ends write at once, as TCP does and net.Pipe does not.
func bufferedPipe() (net.Conn, net.Conn) {
	a, aInner := net.Pipe()
	b, bInner := net.Pipe()
	pump := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_, _ = to.Close(), from.Close()
	}
	go pump(aInner, bInner)
	go pump(bInner, aInner)
	return a, b
}

func (s *faultyServer) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *faultyServer) Close() error {
	close(s.closed)
	return nil
}

func (*faultyServer) Addr() net.Addr { return &net.TCPAddr{} }

// ServeHTTP sends no events: a new version shows only in a list.
func (s *faultyServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.attempts.Add(1)
	s.mu.Lock()
	f, watching := s.fault, r.URL.Query().Get("watch") == "true"
	if !watching {
		s.listed = time.Now()
	}
	justListed := time.Since(s.listed) == 0
	s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	if f == slow && !backoff.Sleep(r.Context(), 11*time.Second) {
		return
	}
	switch {
	case f == denied:
		w.WriteHeader(http.StatusForbidden)
	case f == throttled:
		w.Header().Set("Retry-After", strconv.FormatInt(s.retryAfter.Load(), 10))
		w.WriteHeader(http.StatusTooManyRequests)
	case f == unavailable:
		w.WriteHeader(http.StatusServiceUnavailable)
	case f == notInstalled:
		w.WriteHeader(http.StatusNotFound)
	case f == hung:
		<-r.Context().Done()
	case !watching:
		version := strconv.FormatInt(s.version.Load(), 10)
		list := &unstructured.UnstructuredList{Items: []unstructured.Unstructured{*thing("another", "99"), *thing("ours", version)}}
		list.SetGroupVersionKind(things.GroupVersion().WithKind("ThingList"))
		list.SetResourceVersion(version)
		_ = json.NewEncoder(w).Encode(list)
	case f == expiring && !justListed:
		w.WriteHeader(http.StatusGone)
	case f != endsAtOnce:
		s.watches.Add(1)
		_ = http.NewResponseController(w).Flush()
		seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
		select {
		case <-time.After(time.Duration(seconds) * time.Second):
		case <-r.Context().Done():
		}
	}
}

var things = schema.GroupVersionResource{Group: "livecert.test", Version: "v1", Resource: "things"}

func thing(name, version string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(things.GroupVersion().WithKind("Thing"))
	object.SetName(name)
	object.SetResourceVersion(version)
	return object
}

type thingConfig = kubewatch.Config[*unstructured.Unstructured]

func configFor(t *testing.T, cfg *rest.Config) thingConfig {
	t.Helper()
	client, err := dynamic.NewForConfig(cfg)
	require.NoError(t, err)
	return configOn(client)
}

func configOn(client dynamic.Interface) thingConfig {
	return thingConfig{
		Description: "thing ours", Name: "ours",
		List: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return client.Resource(things).List(ctx, opts)
		},
		Watch: client.Resource(things).Watch,
	}
}

// watchable has a client like the providers' own, which does not retry.
func watchable(t *testing.T, cfg *rest.Config) thingConfig {
	t.Helper()
	cfg, disconnect := kubewatch.RESTConfig(cfg)
	t.Cleanup(disconnect)
	client, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(cfg))
	require.NoError(t, err)
	return configOn(dynamic.New(noRetries{client}))
}

type noRetries struct{ rest.Interface }

func (c noRetries) Get() *rest.Request { return c.Interface.Get().MaxRetries(0) }
