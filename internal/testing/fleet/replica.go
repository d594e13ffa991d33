package fleet

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
)

const (
	listenAttempts = 5
	probeLimit     = 5 * time.Second
	// drainLimit ends the wait for connections, since an API server may leave spare ones idle.
	drainLimit = 30 * time.Second
)

// A Replica is one controller-runtime webhook server.
type Replica struct {
	fleet   *Fleet
	certs   provider.CertificateProvider
	address string

	connections sync.WaitGroup
	// connected ends with cut, and the open connections with it.
	connected  context.Context
	cut        context.CancelFunc
	stopServer func()
	// issuer is that of the certificate served last.
	issuer atomic.Pointer[string]
}

// Add starts a server for certs, which the caller runs. It serves handlers,
// which may be nil, and [testcluster.AdmissionHandler], all with a handshake
// per call. It gets connections whenever certs is ready.
func (f *Fleet) Add(certs provider.CertificateProvider, handlers map[string]http.Handler, opts ...provider.ServerOption) (*Replica, error) {
	r := &Replica{fleet: f, certs: certs}
	r.connected, r.cut = context.WithCancel(context.Background())
	var err error
	// webhook.Server takes the number of a port, which another program may have taken by then.
	for range listenAttempts {
		err = r.listen(handlers, opts)
		if err == nil {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.replicas = append(f.replicas, r)
			return r, nil
		}
	}
	return nil, fmt.Errorf("start a webhook server: %w", err)
}

// Issuer is the common name of the CA behind the replica's last handshake.
func (r *Replica) Issuer() string {
	if issuer := r.issuer.Load(); issuer != nil {
		return *issuer
	}
	return ""
}

// Stop takes the replica out of the balancer, lets its calls finish, and stops it.
func (r *Replica) Stop() {
	r.fleet.mu.Lock()
	r.fleet.replicas = slices.DeleteFunc(r.fleet.replicas, func(other *Replica) bool { return other == r })
	r.fleet.mu.Unlock()
	defer time.AfterFunc(drainLimit, r.cut).Stop()
	r.connections.Wait()
	r.stopServer()
}

func (r *Replica) listen(handlers map[string]http.Handler, opts []provider.ServerOption) error {
	port, err := testcluster.FreePort()
	if err != nil {
		return err
	}
	r.address = net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
	probe := &probe{name: rand.Text()}
	server := webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: port, TLSOpts: []func(*tls.Config){
		provider.ServerTLS(r.certs, opts...), r.countHandshakes, probe.answer,
		// HTTP/2 could put several calls on one connection.
		func(c *tls.Config) { c.NextProtos = []string{"http/1.1"} },
	}})
	server.Register(testcluster.AdmissionPath, testcluster.AdmissionHandler())
	for path, handler := range handlers {
		server.Register(path, testcluster.WithoutKeepAlives(handler))
	}

	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() {
		ended <- server.Start(ctx)
		cancel()
	}()
	stop := sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	if err := testcluster.Await(ctx, func(ctx context.Context) error { return probe.send(ctx, r.address) }); err != nil {
		return errors.Join(stop(), err)
	}
	r.stopServer = func() { _ = stop() } // It has served, so only its shutdown is left to fail.
	return nil
}

func (r *Replica) countHandshakes(c *tls.Config) {
	get := c.GetCertificate
	c.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		cert, err := get(hello)
		if err == nil {
			r.issuer.Store(&cert.Leaf.Issuer.CommonName)
			r.fleet.mu.Lock()
			defer r.fleet.mu.Unlock()
			r.fleet.handshakes[cert.Leaf.Issuer.CommonName]++
		}
		return cert, err
	}
}

// A probe finds out that a server listens, before it has any certificate.
type probe struct {
	name    string
	arrived atomic.Bool
}

func (p *probe) answer(c *tls.Config) {
	get := c.GetCertificate
	c.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if hello.ServerName != p.name {
			return get(hello)
		}
		p.arrived.Store(true)
		return nil, errors.New("it is only a probe")
	}
}

func (p *probe) send(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	conn, err := (&tls.Dialer{Config: &tls.Config{ServerName: p.name}}).DialContext(ctx, "tcp", address)
	switch {
	case p.arrived.Load():
		return nil
	case err == nil:
		return errors.Join(errors.New("another server has the port"), conn.Close())
	default:
		return err
	}
}
