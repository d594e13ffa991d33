package check

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
)

// An answer is the chain that an endpoint presented, or else a failure.
type answer struct {
	chain   []*x509.Certificate
	failure finding
	// spoke is set if something listens there, and refused if nothing does. With
	// neither, the endpoint was not reached.
	spoke, refused   bool
	wantsCertificate bool
	location
}

func (c *cluster) probe(ctx context.Context, e endpoint) answer {
	a := c.handshake(ctx, e)
	a.location = c.locate(ctx, e)
	if !a.spoke {
		a.note = "" // There is no verdict for it to qualify.
	}
	return a
}

func (c *cluster) handshake(ctx context.Context, e endpoint) answer {
	ctx, cancel := context.WithTimeout(ctx, c.handshakeTimeout)
	defer cancel()
	var conn net.Conn
	var err error
	cure := "check that it is up, and that this machine can reach it"
	switch {
	case c.direct || !e.inCluster:
		conn, err = c.dial(ctx, "tcp", net.JoinHostPort(e.address, e.port))
	case e.pod.Name == "":
		err, cure = errors.New("it is not a pod, so port-forward cannot reach it"), "use --direct from inside the cluster"
	default:
		conn, err = c.portForward(ctx, e)
		cure = "check that the pod listens on port " + e.port + ", or use --direct from inside the cluster"
	}
	if err != nil {
		return answer{failure: notChecked(err, cure), refused: isRefusal(err)}
	}
	defer func() { _ = conn.Close() }()

	chain, asked, err := presentedChain(ctx, conn, e)
	switch {
	case err == nil:
		return answer{chain: chain, spoke: true, wantsCertificate: asked}
	case ctx.Err() != nil:
		return answer{failure: notChecked(ctx.Err(), cure)}
	case errors.Is(err, errPortForward):
		return answer{failure: notChecked(err, cure), refused: errors.As(err, new(kubeletError))}
	case isConnectionLost(err):
		return answer{failure: notChecked(fmt.Errorf("the connection ended before the handshake did: %w", err), cure)}
	}
	return answer{spoke: true, failure: finding{Status: problem, Cause: "handshake-failed", Problem: "the TLS handshake failed: " + err.Error()}}
}

// presentedChain shakes hands as the API server does, and sends nothing more.
func presentedChain(ctx context.Context, conn net.Conn, e endpoint) (chain []*x509.Certificate, askedForOurs bool, err error) {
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
			askedForOurs = true
			return &tls.Certificate{}, nil
		},
	})
	// A server that wants the API server's client certificate may refuse us, but
	// has proved its own by then.
	if err := client.HandshakeContext(ctx); err != nil && !askedForOurs {
		return nil, false, err
	}
	return chain, askedForOurs, nil
}

func isRefusal(err error) bool {
	const onWindows = syscall.Errno(10061)
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, onWindows)
}

// isConnectionLost tells a fault of the way there, which may not be the API
// server's way, from an answer that is wrong for any client.
func isConnectionLost(err error) bool {
	var op *net.OpError
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, &op) && (op.Op == "read" || op.Op == "write")
}
