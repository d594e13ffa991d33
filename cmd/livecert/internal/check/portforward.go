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
	// client-go's dialers take no context, so the caller waits on the pipe instead.
	go func() {
		conn.failure <- c.forward(ctx, request.Timeout(0).URL(), e.port, far)
		_ = far.Close()
	}()
	return conn, nil
}

// forward copies between local and the pod, and returns why that ended.
func (c *cluster) forward(ctx context.Context, address *url.URL, port string, local net.Conn) error {
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return err
	}
	websocket, err := portforward.NewSPDYOverWebsocketDialer(address, c.config)
	if err != nil {
		return err
	}
	// Like kubectl, try a WebSocket first: some proxies pass only that, and old servers only SPDY.
	answer := &statusRecorder{next: transport}
	plain := spdy.NewDialer(upgrader, &http.Client{Transport: answer}, http.MethodPost, address)
	conn, _, err := portforward.NewFallbackDialer(websocket, plain, func(error) bool { return ctx.Err() == nil }).Dial(portforward.PortForwardProtocolV1Name)
	if err != nil && answer.code != 0 {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Code: answer.code, Message: err.Error()}}
	} else if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	open := func(kind string) (io.ReadWriteCloser, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, port)
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return conn.CreateStream(headers)
	}
	complaints, err := open(corev1.StreamTypeError)
	if err != nil {
		return err
	}
	_ = complaints.Close() // That closes only our half.
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(data, local); _ = data.Close() }()
	copied := make(chan struct{})
	go func() { _, _ = io.Copy(local, data); close(copied) }()

	complaint, _ := io.ReadAll(io.LimitReader(complaints, maxKubeletError))
	if len(complaint) > 0 {
		return kubeletError(complaint)
	}
	<-copied
	return io.EOF
}

// A statusRecorder keeps the HTTP status, which newer dialers leave out of their errors.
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
