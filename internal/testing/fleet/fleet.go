// Package fleet stands in for a Deployment and its Service: real webhook
// servers behind a loopback balancer, and a load of calls through them.
package fleet

import (
	"context"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
)

// A Fleet passes each connection to the next of its replicas that is ready. If
// none is, it drops the connection.
type Fleet struct {
	listener net.Listener
	running  sync.WaitGroup

	mu       sync.Mutex
	replicas []*Replica
	turn     int
	// handshakes counts by the common name of the served certificate's issuer.
	handshakes map[string]int
}

// New returns a fleet with no replicas.
func New() (*Fleet, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	f := &Fleet{listener: listener, handshakes: map[string]int{}}
	f.running.Go(f.accept)
	return f, nil
}

// Port is the balancer's port on loopback.
func (f *Fleet) Port() int { return f.listener.Addr().(*net.TCPAddr).Port }

// Address is the balancer's host and port.
func (f *Fleet) Address() string { return f.listener.Addr().String() }

// Handshakes counts the handshakes so far, by the common name of the CA that
// issued the certificate served.
func (f *Fleet) Handshakes() map[string]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.handshakes)
}

// Close stops the balancer and every replica, without waiting for calls.
func (f *Fleet) Close() {
	_ = f.listener.Close()
	f.mu.Lock()
	replicas := slices.Clone(f.replicas)
	f.mu.Unlock()
	for _, r := range replicas {
		r.cut()
		r.Stop()
	}
	f.running.Wait()
}

func (f *Fleet) accept() {
	for {
		client, err := f.listener.Accept()
		if err != nil {
			return
		}
		f.running.Go(func() {
			defer func() { _ = client.Close() }()
			if r := f.pick(); r != nil {
				defer r.connections.Done()
				defer context.AfterFunc(r.connected, func() { _ = client.Close() })()
				f.relay(client, r.address)
			}
		})
	}
}

func (f *Fleet) pick() *Replica {
	f.mu.Lock()
	defer f.mu.Unlock()
	for range f.replicas {
		f.turn = (f.turn + 1) % len(f.replicas)
		if r := f.replicas[f.turn]; r.certs.Ready(nil) == nil {
			r.connections.Add(1)
			return r
		}
	}
	return nil
}

func (f *Fleet) relay(client net.Conn, address string) {
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	f.running.Go(func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	})
	_, _ = io.Copy(client, server)
}
