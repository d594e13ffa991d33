package kubewatch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/connrotation"
)

const (
	// A connection that has been quiet for pingAfter is pinged, and dropped if
	// pingTimeout passes with no reply. client-go's own settings take 45 seconds.
	pingAfter   = time.Second
	pingTimeout = 3 * time.Second
	// handshakeTimeout is short, because a load balancer may accept a connection in
	// an outage and never answer on it. That attempt must not delay the recovery.
	handshakeTimeout = pingTimeout
	// dialTimeout leaves time for a slow name server. It delays no recovery, since
	// the kernel keeps sending the SYN again.
	dialTimeout = 10 * time.Second
)

// errConnectionLost replaces the errors that client-go takes for a watch's orderly
// end. It knows them by their text, so they cannot be wrapped.
var errConnectionLost = errors.New("the connection to the API server was lost")

// RESTConfig returns a copy of cfg that is fit for watching, and for ordinary
// calls too if they bring their own deadlines. It has no Timeout, which would
// cut watches. Its clients have connections of their own, notice within
// seconds when one goes dead, and tell a cut watch from one that has ended.
//
// Call disconnect when those clients are finished with. It closes their
// connections for good.
func RESTConfig(cfg *rest.Config) (watchable *rest.Config, disconnect func()) {
	cfg = rest.CopyConfig(cfg)
	cfg.Timeout = 0
	if cfg.Proxy == nil {
		// This is the default, but naming it keeps the transport out of client-go's
		// process-wide cache, so that it is ours to tune and is freed with us.
		cfg.Proxy = http.ProxyFromEnvironment
	}
	cfg.Dial, disconnect = closableDial(cfg.Dial)
	isOwnTransport := cfg.Transport == nil
	wrap := func(base http.RoundTripper) http.RoundTripper {
		if isOwnTransport {
			shortenTimeouts(base)
		}
		return cutRevealer{base}
	}
	cfg.WrapTransport = transport.Wrappers(wrap, cfg.WrapTransport)
	return cfg, disconnect
}

// closableDial returns a dial function, and another that closes all its connections,
// the ones under way and any later ones included.
func closableDial(dial connrotation.DialFunc) (connrotation.DialFunc, func()) {
	if dial == nil {
		// TCP keep-alives do the work of pings where HTTP/2 is off.
		keepAlive := net.KeepAliveConfig{Enable: true, Idle: pingAfter, Interval: time.Second, Count: int(pingTimeout / time.Second)}
		dial = (&net.Dialer{Timeout: dialTimeout, KeepAliveConfig: keepAlive}).DialContext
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
		stop := context.AfterFunc(connected, cancel)
		defer stop()
		conn, err := tracked.DialContext(ctx, network, address)
		if connected.Err() != nil {
			tracked.CloseAll()
			return nil, net.ErrClosed
		}
		return conn, err
	}, disconnect
}

// shortenTimeouts tunes the http.Transport beneath rt.
func shortenTimeouts(rt http.RoundTripper) {
	switch rt := rt.(type) {
	case *http.Transport:
		rt.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout}
		rt.TLSHandshakeTimeout = handshakeTimeout
	case utilnet.RoundTripperWrapper:
		shortenTimeouts(rt.WrappedRoundTripper())
	}
}

// A cutRevealer rewords the errors of a broken connection. When a watch meets a
// timeout or an unexpected EOF, client-go closes its channel with no error, just as
// it does when the server ends the watch.
type cutRevealer struct{ base http.RoundTripper }

func (c cutRevealer) WrappedRoundTripper() http.RoundTripper { return c.base }

func (c cutRevealer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := c.base.RoundTrip(req)
	isWatch := req.URL.Query().Has("watch")
	switch {
	case req.Context().Err() != nil:
	case utilnet.IsTimeout(err):
		err = fmt.Errorf("no connection to the API server: %w", err)
	case isWatch && utilnet.IsProbableEOF(err):
		err = errConnectionLost
	case isWatch && err == nil:
		resp.Body = watchBody{resp.Body}
	}
	return resp, err
}

type watchBody struct{ io.ReadCloser }

func (b watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, errConnectionLost
	}
	return n, err
}
