package testcluster

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// A gate relays TCP connections to one address, and breaks them on demand.
type gate struct {
	address, target string
	running         sync.WaitGroup

	mu sync.Mutex
	// listener is nil while connections are refused.
	listener net.Listener
	silent   bool
	links    map[*link]struct{}
}

type link struct {
	client net.Conn
	silent atomic.Bool
}

func newGate(target string) (*gate, error) {
	g := &gate{address: "127.0.0.1:0", target: target, links: map[*link]struct{}{}}
	if err := g.open(); err != nil {
		return nil, err
	}
	g.address = g.listener.Addr().String()
	return g, nil
}

// open lets new connections through. Those that went silent stay so.
func (g *gate) open() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.silent = false
	if g.listener != nil {
		return nil
	}
	// Another program may have the port for a moment.
	return Await(context.Background(), func(context.Context) error {
		listener, err := net.Listen("tcp", g.address)
		if err == nil {
			g.listener = listener
			g.running.Go(func() { g.accept(listener) })
		}
		return err
	})
}

func (g *gate) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		l := &link{client: client}
		g.mu.Lock()
		if g.listener == listener {
			l.silent.Store(g.silent)
			g.links[l] = struct{}{}
			g.running.Go(func() { g.relay(l) })
		} else {
			_ = client.Close()
		}
		g.mu.Unlock()
	}
}

func (g *gate) relay(l *link) {
	defer func() {
		_ = l.client.Close()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.links, l)
	}()
	server, err := net.Dial("tcp", g.target)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	g.running.Go(func() {
		_, _ = io.Copy(unlessSilent{l, l.client}, server)
		if !l.silent.Load() {
			_ = l.client.Close()
		}
	})
	_, _ = io.Copy(unlessSilent{l, server}, l.client)
}

type unlessSilent struct {
	link *link
	to   io.Writer
}

func (w unlessSilent) Write(p []byte) (int, error) {
	if w.link.silent.Load() {
		return len(p), nil
	}
	return w.to.Write(p)
}

func (g *gate) refuse() {
	g.mu.Lock()
	if g.listener != nil {
		_ = g.listener.Close()
		g.listener = nil
	}
	g.mu.Unlock()
	g.cut()
}

func (g *gate) cut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for l := range g.links {
		_ = l.client.Close()
	}
}

func (g *gate) silence() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.silent = true
	for l := range g.links {
		l.silent.Store(true)
	}
}
