package check

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
)

// An answer is the chain that an endpoint presented, or else a failure.
type answer struct {
	chain   []*x509.Certificate
	failure finding
	// listening is set if something listens there, and refused if nothing does.
	// With neither, the endpoint was not reached.
	listening, refused bool
	// wantsCertificate is set if the server asked for a client certificate.
	wantsCertificate bool
	location
}

// probe shakes hands with an endpoint, and looks up whose it is.
func (c *cluster) probe(ctx context.Context, e endpoint) answer {
	a := c.handshake(ctx, e)
	a.location = c.locate(ctx, e)
	if !a.listening {
		a.note = "" // The note qualifies a verdict, and there is none.
	}
	return a
}

func (c *cluster) handshake(ctx context.Context, e endpoint) answer {
	ctx, cancel := context.WithTimeout(ctx, c.handshakeTimeout)
	defer cancel()

	var conn net.Conn
	var err error
	var cure string
	switch {
	case c.direct || !e.inCluster:
		cure = "check that it is up, and that this machine can reach it"
		conn, err = c.dial(ctx, "tcp", net.JoinHostPort(e.address, e.port))
	case e.pod.Name == "":
		cure = "use --direct from inside the cluster"
		err = errors.New("it is not a pod, so port-forward cannot reach it")
	default:
		cure = "use --direct from inside the cluster if the server does not listen on the pod's loopback"
		conn, err = c.portForward(ctx, e)
	}
	if err != nil {
		return answer{failure: notChecked(err, cure), refused: isRefusal(err)}
	}
	defer func() { _ = conn.Close() }()

	chain, wantsCertificate, err := presentedChain(ctx, conn, e)
	switch {
	case err == nil:
		return answer{chain: chain, listening: true, wantsCertificate: wantsCertificate}
	case ctx.Err() != nil:
		return answer{failure: notChecked(ctx.Err(), cure)}
	case errors.Is(err, errPortForward):
		return answer{failure: notChecked(err, cure), refused: isRefusal(err)}
	case isConnectionLost(err):
		return answer{failure: notChecked(fmt.Errorf("the connection ended before the handshake did: %w", err), cure)}
	default:
		return answer{listening: true, failure: finding{Status: problem, Cause: "handshake-failed", Problem: "the TLS handshake failed: " + err.Error()}}
	}
}

// presentedChain shakes hands as the API server does, and sends nothing more.
func presentedChain(ctx context.Context, conn net.Conn, e endpoint) (chain []*x509.Certificate, wantsCertificate bool, err error) {
	protocols := []string{"http/1.1"}
	if e.http2 {
		protocols = []string{"h2", "http/1.1"}
	}
	client := tls.Client(conn, &tls.Config{
		ServerName: e.serverName,
		NextProtos: protocols,
		// Each entry verifies the chain afterwards, with its own bundle.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			chain = state.PeerCertificates
			return nil
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			wantsCertificate = true
			return &tls.Certificate{}, nil
		},
	})
	// A server that wants the API server's client certificate may refuse the
	// command, but it has proved its own certificate by then.
	err = client.HandshakeContext(ctx)
	if err != nil && !wantsCertificate {
		return nil, false, err
	}
	return chain, wantsCertificate, nil
}

// isRefusal says whether err means that nothing listens on the port.
func isRefusal(err error) bool {
	// A container runtime reports its own failed dial only as text.
	var fromRuntime kubeletError
	if errors.As(err, &fromRuntime) {
		return strings.Contains(strings.ToLower(fromRuntime.Error()), "connection refused")
	}
	const refusedOnWindows = syscall.Errno(10061)
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, refusedOnWindows)
}

// isConnectionLost says whether the connection broke. That may be a fault of the
// way from this machine, while any other failure would meet the API server too.
func isConnectionLost(err error) bool {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return true
	}
	var op *net.OpError
	return errors.As(err, &op) && (op.Op == "read" || op.Op == "write")
}
