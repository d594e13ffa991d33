package testcluster

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

// A Proxy stands between one client and an API server, and injects faults. It
// speaks TLS and HTTP/2 as the server does. Its methods are safe for concurrent use.
type Proxy struct {
	// Config reaches the server through the proxy, with the client's rights.
	Config *rest.Config

	gate    *gate
	front   *httptest.Server
	forward *httputil.ReverseProxy
	closed  context.Context
	stop    context.CancelFunc
	dials   atomic.Int64

	mu        sync.Mutex
	intercept Interceptor
	lag       time.Duration
	// lagging is the resource whose watches lag, or empty for all.
	lagging string
	// released is closed unless watch events are being held.
	released chan struct{}
	streams  map[*stream]struct{}
	requests []*Request
}

// An Interceptor sees each request before the API server does. It returns a
// status to answer with, or nil to let the request pass. It may block until ctx
// ends, which delays that request alone.
type Interceptor func(ctx context.Context, r Request) *metav1.Status

// NewProxy starts a proxy that calls the server of cfg with its credentials.
func NewProxy(cfg *rest.Config) (*Proxy, error) {
	target, err := url.Parse(cfg.Host)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(cfg)
	if err != nil {
		return nil, err
	}
	p := &Proxy{streams: map[*stream]struct{}{}, released: make(chan struct{})}
	close(p.released)
	p.closed, p.stop = context.WithCancel(context.Background())
	quiet := log.New(io.Discard, "", 0)
	p.forward = &httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:      transport,
		FlushInterval:  -1,
		ErrorLog:       quiet,
		ModifyResponse: p.onResponse,
	}

	ca := testcerts.NewCA("fault proxy")
	p.front = httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	p.front.EnableHTTP2 = true
	p.front.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Leaf().TLS()}, NextProtos: []string{"h2", "http/1.1"}}
	p.front.Config.ErrorLog = quiet
	p.front.StartTLS()
	p.gate, err = newGate(p.front.Listener.Addr().String())
	if err != nil {
		p.front.Close()
		return nil, err
	}
	p.Config = &rest.Config{
		Host:            "https://" + p.gate.address,
		TLSClientConfig: rest.TLSClientConfig{CAData: ca.CertPEM()},
		QPS:             cfg.QPS,
		Burst:           cfg.Burst,
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			p.dials.Add(1)
			return (&net.Dialer{}).DialContext(ctx, network, address)
		},
	}
	return p, nil
}

// Close stops the proxy.
func (p *Proxy) Close() {
	p.stop()
	p.gate.refuse()
	p.gate.running.Wait()
	p.front.Close()
}

// Cut drops the open connections. New ones succeed.
func (p *Proxy) Cut() { p.gate.cut() }

// Refuse drops the open connections, and refuses new ones until Restore.
func (p *Proxy) Refuse() { p.gate.refuse() }

// BlackHole makes the open connections, and those made before Restore, swallow
// everything for good without closing.
func (p *Proxy) BlackHole() { p.gate.silence() }

// Intercept replaces the interceptor. Nil removes it.
func (p *Proxy) Intercept(intercept Interceptor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = intercept
}

// Reject answers with status each request that has one of verbs, or every
// request if none is given. It replaces the interceptor.
func (p *Proxy) Reject(status metav1.Status, verbs ...string) {
	p.Intercept(func(_ context.Context, r Request) *metav1.Status {
		if len(verbs) > 0 && !slices.Contains(verbs, r.Verb) {
			return nil
		}
		return &status
	})
}

// Delay holds back every request by d. It replaces the interceptor.
func (p *Proxy) Delay(d time.Duration) {
	p.Intercept(func(ctx context.Context, _ Request) *metav1.Status {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return nil
	})
}

// Restore ends every fault.
func (p *Proxy) Restore() error {
	p.Intercept(nil)
	p.Lag(0)
	p.ReleaseEvents()
	return p.gate.open()
}

// Dials counts the client's attempts to connect, refused ones included.
func (p *Proxy) Dials() int { return int(p.dials.Load()) }

// Requests returns every request so far, oldest first.
func (p *Proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	requests := make([]Request, len(p.requests))
	for i, r := range p.requests {
		requests[i] = *r
	}
	return requests
}

// Count returns how many requests so far match.
func (p *Proxy) Count(match func(Request) bool) int {
	return len(slices.DeleteFunc(p.Requests(), func(r Request) bool { return !match(r) }))
}

type requestKey struct{}

func (p *Proxy) serve(w http.ResponseWriter, httpReq *http.Request) {
	request := parseRequest(httpReq)
	ctx, cancel := context.WithCancel(context.WithValue(httpReq.Context(), requestKey{}, &request))
	defer cancel()
	defer context.AfterFunc(p.closed, cancel)()

	p.mu.Lock()
	p.requests = append(p.requests, &request)
	intercept := p.intercept
	p.mu.Unlock()
	if intercept != nil {
		if status := intercept(ctx, request); status != nil {
			p.answered(&request, int(status.Code))
			writeStatus(w, *status)
			return
		}
	}
	httpReq = httpReq.Clone(ctx)
	if request.Verb == "watch" {
		httpReq.Header.Set("Accept", onlyJSON(httpReq.Header.Get("Accept")))
		httpReq.Header.Del("Accept-Encoding")
	}
	p.forward.ServeHTTP(w, httpReq)
}

func (p *Proxy) onResponse(resp *http.Response) error {
	request := resp.Request.Context().Value(requestKey{}).(*Request)
	if request.Verb == "watch" && resp.StatusCode == http.StatusOK {
		resp.Body = p.newStream(resp.Request.Context(), request.Resource, resp.Body)
	}
	p.answered(request, resp.StatusCode)
	return nil
}

func (p *Proxy) answered(request *Request, code int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	request.Code = code
}

// onlyJSON makes a watch come as one event a line, which a stream can take apart.
func onlyJSON(accept string) string {
	for offer := range strings.SplitSeq(accept, ",") {
		if strings.Contains(offer, "application/json") {
			return offer
		}
	}
	return "application/json"
}

func writeStatus(w http.ResponseWriter, status metav1.Status) {
	w.Header().Set("Content-Type", "application/json")
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(withKind(status)) // The client may be gone.
}

func withKind(status metav1.Status) metav1.Status {
	status.TypeMeta = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}
	status.Status = metav1.StatusFailure
	return status
}
