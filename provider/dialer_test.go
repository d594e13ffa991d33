package provider

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDialerLeavesNoSocketToAHungServer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	dialer, err := NewDialer(ClientOptions{SystemRoots: true})
	require.NoError(t, err)
	require.Equal(t, 30*time.Second, dialer.limit)
	dialer.limit = time.Second

	ctx, abandon := context.WithCancel(t.Context())
	defer abandon()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+listener.Addr().String(), nil)
	require.NoError(t, err)
	go func() {
		client := &http.Client{Transport: &http.Transport{DialTLSContext: dialer.DialContext}}
		if response, err := client.Do(request); err == nil {
			_ = response.Body.Close()
		}
	}()
	conn, err := listener.Accept()
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()

	// net/http goes on dialling for a request that has been given up.
	abandon()
	require.NoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	_, err = io.Copy(io.Discard, conn)
	require.NoError(t, err, "the client has not closed its socket")

	dialer = &Dialer{opts: dialer.opts, limit: time.Millisecond}
	_, err = dialer.DialContext(t.Context(), "tcp", listener.Addr().String())
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "no TLS connection to "+listener.Addr().String()+" within 1ms")
}
