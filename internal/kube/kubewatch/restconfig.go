package kubewatch

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/connrotation"
)

// A connection that has been quiet for pingAfter is pinged, and dropped if
// pingLimit passes with no reply. client-go's own settings take 45 seconds.
const (
	pingAfter = time.Second
	pingLimit = 3 * time.Second
)

// RESTConfig returns a copy of cfg that is fit for watching, and for ordinary
// calls too if they bring their own deadlines. It has no Timeout, which would
// cut watches. Its clients have connections of their own, notice within
// seconds when one goes dead, and show a [Watcher] the errors that client-go
// would retry in silence.
//
// Call disconnect when those clients are finished with. It closes their
// connections for good.
func RESTConfig(cfg *rest.Config) (watchable *rest.Config, disconnect func()) {
	cfg = rest.CopyConfig(cfg)
	cfg.Timeout = 0
	if cfg.Proxy == nil {
		// The default, but naming it keeps the transport out of client-go's
		// process-wide cache, so that it is ours to tune and is freed with us.
		cfg.Proxy = http.ProxyFromEnvironment
	}
	cfg.Dial, disconnect = closableDial(cfg.Dial)
	ownTransport := cfg.Transport == nil
	cfg.WrapTransport = transport.Wrappers(func(base http.RoundTripper) http.RoundTripper {
		if ownTransport {
			enablePings(base)
		}
		return observer{base}
	}, cfg.WrapTransport)
	return cfg, disconnect
}

func closableDial(dial connrotation.DialFunc) (connrotation.DialFunc, func()) {
	if dial == nil {
		// TCP keep-alives stand in for pings where HTTP/2 is off.
		dial = (&net.Dialer{Timeout: answering.limit, KeepAliveConfig: net.KeepAliveConfig{
			Enable: true, Idle: pingAfter, Interval: time.Second, Count: int(pingLimit / time.Second),
		}}).DialContext
	}
	tracked := connrotation.NewDialer(dial)
	connected, markClosed := context.WithCancel(context.Background())
	disconnect := func() {
		markClosed()
		tracked.CloseAll()
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(connected, cancel)()
		conn, err := tracked.DialContext(ctx, network, address)
		if connected.Err() != nil {
			tracked.CloseAll()
			return nil, net.ErrClosed
		}
		return conn, err
	}, disconnect
}

func enablePings(rt http.RoundTripper) {
	switch rt := rt.(type) {
	case *http.Transport:
		rt.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingLimit}
	case utilnet.RoundTripperWrapper:
		enablePings(rt.WrappedRoundTripper())
	}
}

// observer tells a Watcher's requests what happens to them on the wire, and
// leaves all others alone.
type observer struct{ base http.RoundTripper }

func (o observer) WrappedRoundTripper() http.RoundTripper { return o.base }

func (o observer) RoundTrip(httpReq *http.Request) (*http.Response, error) {
	req, ours := httpReq.Context().Value(requestKey{}).(*request)
	if !ours {
		return o.base.RoundTrip(httpReq)
	}
	req.enter(answering) // A custom transport may have no httptrace to say so.
	resp, err := o.base.RoundTrip(httpReq)
	if err != nil {
		req.abort(WithoutNoise(err))
		return nil, err
	}
	req.enter(answering) // for the body
	req.observed.Store(true)
	// Given this header, client-go retries ten times before it says anything.
	// The Watcher reports first, and then does the waiting.
	seconds, _ := strconv.ParseInt(resp.Header.Get("Retry-After"), 10, 32)
	req.retryAfter.Store(seconds)
	resp.Header.Del("Retry-After")
	resp.Body = observedBody{resp.Body, req}
	return resp, nil
}

type observedBody struct {
	io.ReadCloser
	req *request
}

func (b observedBody) Read(p []byte) (int, error) {
	b.req.enter(answering) // A long list takes its time, but never pauses for long.
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.req.abort(WithoutNoise(err))
	}
	return n, err
}
