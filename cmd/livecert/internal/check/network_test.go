package check

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/apimachinery/pkg/util/httpstream/spdy"
	"k8s.io/client-go/tools/portforward"
)

// A network stands in for a cluster's. It leads cluster IPs, pod addresses and
// port-forwards to loopback listeners, and refuses any other address, so that
// neither the API server nor the command can dial beyond this machine.
type network struct {
	mu sync.Mutex
	// routes take turns among their listeners, as kube-proxy would.
	routes map[string][]string
}

// closedPort is a listener that refuses.
const closedPort = ""

func (n *network) route(address string, listeners ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.routes[address] = slices.Clone(listeners)
}

func (n *network) dial(ctx context.Context, _, address string) (net.Conn, error) {
	n.mu.Lock()
	listeners := n.routes[address]
	if len(listeners) > 0 {
		n.routes[address] = append(listeners[1:], listeners[0])
	}
	n.mu.Unlock()
	if len(listeners) == 0 || listeners[0] == closedPort {
		return nil, fmt.Errorf("dial tcp %s: %w", address, syscall.ECONNREFUSED)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", listeners[0])
}

// ServeHTTP is the API server's egress proxy.
func (n *network) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	backend, err := n.dial(r.Context(), "tcp", r.RequestURI)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err)
	}
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	splice(client, backend)
}

func splice(client, backend io.ReadWriteCloser) {
	go func() { _, _ = io.Copy(backend, client); _ = backend.Close() }()
	_, _ = io.Copy(client, backend)
	_ = client.Close()
}

// kubelet serves /portForward/NAMESPACE/POD by the route "NAMESPACE/POD:PORT".
func (n *network) kubelet() *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
			return
		}
		streams := make(chan func() httpstream.Stream, 2)
		conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
			streams <- func() httpstream.Stream { <-replied; return stream }
			return nil
		})
		if conn == nil {
			return
		}
		defer func() { _ = conn.Close() }()
		byType := map[string]httpstream.Stream{}
		for byType[corev1.StreamTypeError] == nil || byType[corev1.StreamTypeData] == nil {
			select {
			case next := <-streams:
				stream := next()
				byType[stream.Headers().Get(corev1.StreamType)] = stream
			case <-conn.CloseChan():
				return
			}
		}
		complaints, data := byType[corev1.StreamTypeError], byType[corev1.StreamTypeData]
		pod := strings.TrimPrefix(r.URL.Path, "/portForward/")
		if backend, err := n.dial(context.Background(), "tcp", pod+":"+data.Headers().Get(corev1.PortHeader)); err != nil {
			_, _ = fmt.Fprint(complaints, "error forwarding port: ", err)
			_ = data.Close()
		} else {
			splice(data, backend)
		}
		_ = complaints.Close()
		<-conn.CloseChan()
	}))
	server.TLS = &tls.Config{NextProtos: []string{"http/1.1"}}
	server.StartTLS()
	n.route(server.Listener.Addr().String(), server.Listener.Addr().String())
	return server
}
