package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
)

var errPortForward = errors.New("port-forward failed")

// maxKubeletError bounds the text that is taken from a kubelet.
const maxKubeletError = 4 << 10

// A kubeletError is why the pod's node could not connect the tunnel to the pod's port.
type kubeletError string

func (e kubeletError) Error() string { return string(e) }

// portForward returns a connection to a pod's port, which lasts until ctx
// ends. Unlike kubectl, it opens no local port.
func (c *cluster) portForward(ctx context.Context, e endpoint) (net.Conn, error) {
	request := c.typed.CoreV1().RESTClient().Post().Namespace(e.pod.Namespace).Resource("pods").Name(e.pod.Name).SubResource("portforward")
	if err := request.Error(); err != nil {
		return nil, err
	}
	near, far := net.Pipe()
	conn := &tunnel{Conn: near, failure: make(chan error, 1)}
	// client-go's dialers take no context. They run in the background, so that the
	// caller blocks only on the pipe, which it can close.
	go func() {
		conn.failure <- c.forward(ctx, request.Timeout(0).URL(), e.port, far)
		_ = far.Close()
	}()
	return conn, nil
}

// forward copies between local and the pod's port, and returns why that ended.
func (c *cluster) forward(ctx context.Context, address *url.URL, port string, local net.Conn) error {
	conn, err := c.upgrade(ctx, address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	errorStream, err := openStream(conn, corev1.StreamTypeError, port)
	if err != nil {
		return err
	}
	_ = errorStream.Close() // This closes only the direction to the kubelet.
	dataStream, err := openStream(conn, corev1.StreamTypeData, port)
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(dataStream, local)
		_ = dataStream.Close()
	}()
	received := make(chan struct{})
	go func() {
		_, _ = io.Copy(local, dataStream)
		close(received)
	}()

	message, _ := io.ReadAll(io.LimitReader(errorStream, maxKubeletError))
	if len(message) > 0 {
		return kubeletError(message)
	}
	<-received
	return io.EOF
}

// upgrade opens a connection for streams. Like kubectl, it tries a WebSocket and
// then SPDY, because some proxies pass only the first and old servers know only the second.
func (c *cluster) upgrade(ctx context.Context, address *url.URL) (httpstream.Connection, error) {
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialer(address, c.config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	recorder := &statusRecorder{next: transport}
	overSPDY := spdy.NewDialer(upgrader, &http.Client{Transport: recorder}, http.MethodPost, address)

	shouldFallBack := func(error) bool { return ctx.Err() == nil }
	conn, _, err := portforward.NewFallbackDialer(overWebSocket, overSPDY, shouldFallBack).Dial(portforward.PortForwardProtocolV1Name)
	if err != nil && recorder.code != 0 {
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{Code: recorder.code, Message: err.Error()}}
	}
	return conn, err
}

func openStream(conn httpstream.Connection, streamType, port string) (httpstream.Stream, error) {
	headers := http.Header{}
	headers.Set(corev1.StreamType, streamType)
	headers.Set(corev1.PortHeader, port)
	headers.Set(corev1.PortForwardRequestIDHeader, "0")
	return conn.CreateStream(headers)
}

// A statusRecorder keeps the HTTP status, which tells a denial from other failures.
// Newer releases of client-go leave it out of their dialers' errors.
type statusRecorder struct {
	next http.RoundTripper
	code int32
}

func (s *statusRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.next.RoundTrip(request)
	if err == nil {
		s.code = int32(response.StatusCode)
	}
	return response, err
}

// A tunnel reports why the port-forward ended in place of the pipe's own errors.
type tunnel struct {
	net.Conn
	failure chan error
}

func (t *tunnel) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	return n, t.explain(err)
}

func (t *tunnel) Write(p []byte) (int, error) {
	n, err := t.Conn.Write(p)
	return n, t.explain(err)
}

func (t *tunnel) explain(err error) error {
	if err == nil {
		return nil
	}
	select {
	case err = <-t.failure:
	default:
	}
	return fmt.Errorf("%w: %w", errPortForward, err)
}
