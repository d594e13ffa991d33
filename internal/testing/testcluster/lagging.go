package testcluster

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A LaggingServer is an API server that hears from etcd late, so that its view
// of webhook configurations trails that of the others.
type LaggingServer struct {
	*Server

	lag      atomic.Int64
	listener net.Listener
	relaying sync.WaitGroup
}

// AddLaggingServer is like AddServer, with no lag at first. Close the result.
func (c *Cluster) AddLaggingServer() (*LaggingServer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &LaggingServer{listener: listener}
	etcd := *c.process.EtcdURL
	s.relaying.Go(func() { s.accept(c.process.EtcdURL.Host) })
	etcd.Host = listener.Addr().String()

	s.Server, err = c.startServer(&etcd)
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return s, nil
}

// Lag delays by d everything that etcd sends from now on.
func (s *LaggingServer) Lag(d time.Duration) { s.lag.Store(int64(d)) }

// Close stops the server.
func (s *LaggingServer) Close() error {
	s.Lag(0)
	err := errors.Join(s.Down(), s.listener.Close())
	s.relaying.Wait()
	return err
}

func (s *LaggingServer) accept(etcd string) {
	for {
		server, err := s.listener.Accept()
		if err != nil {
			return
		}
		s.relaying.Go(func() {
			defer func() { _ = server.Close() }()
			store, err := net.Dial("tcp", etcd)
			if err != nil {
				return
			}
			defer func() { _ = store.Close() }()
			s.relaying.Go(func() { s.copyLate(server, store) })
			_, _ = io.Copy(store, server)
		})
	}
}

// copyLate keeps reading while earlier data waits, so that delays do not add up.
func (s *LaggingServer) copyLate(to io.WriteCloser, from io.Reader) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 1024)
	defer close(chunks)
	s.relaying.Go(func() {
		for c := range chunks {
			time.Sleep(time.Until(c.due))
			_, _ = to.Write(c.data) // If it has gone, the reading ends too.
		}
		_ = to.Close()
	})
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		chunks <- chunk{slices.Clone(buffer[:n]), time.Now().Add(time.Duration(s.lag.Load()))}
		if err != nil {
			return
		}
	}
}
