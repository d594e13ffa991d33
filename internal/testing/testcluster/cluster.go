// Package testcluster runs a real kube-apiserver and etcd on loopback, for
// tests and demos. Only [Suite] needs package testing; the rest returns errors.
package testcluster

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// waitLimit bounds every wait. It is generous, for loaded machines.
const waitLimit = 2 * time.Minute

// A Cluster is one etcd and its first API server, whose Config, Client and
// Clientset it shares.
type Cluster struct {
	*Server

	env *envtest.Environment
	dir string

	// mu guards others, and envtest's CA, which cannot issue concurrently.
	mu     sync.Mutex
	others []*Server
}

// A Server is one kube-apiserver.
type Server struct {
	// Config, Client and Clientset have full rights and no rate limit to speak
	// of. They keep working across a restart. Client knows the built-in types
	// and CRDs, and reads live.
	Config    *rest.Config
	Client    client.Client
	Clientset kubernetes.Interface

	process *envtest.APIServer
}

// Start starts a control plane from the binaries that [Assets] finds. Each of
// flags, as "name=value", goes to its first API server.
func Start(flags ...string) (*Cluster, error) {
	assets, err := Assets()
	if err != nil {
		return nil, err
	}
	// With a directory of our own, certificates survive a restart.
	dir, err := os.MkdirTemp("", "livecert-cluster-")
	if err != nil {
		return nil, err
	}
	process := newProcess(filepath.Join(assets, "kube-apiserver"), dir)
	for _, flag := range flags {
		name, value, _ := strings.Cut(flag, "=")
		process.Configure().Set(name, value)
	}
	c := &Cluster{dir: dir, env: &envtest.Environment{
		// Whatever the environment says, tests never touch another cluster.
		UseExistingCluster:       ptr.To(false),
		ControlPlane:             envtest.ControlPlane{APIServer: process, Etcd: &envtest.Etcd{Path: filepath.Join(assets, "etcd")}},
		BinaryAssetsDirectory:    assets,
		ControlPlaneStartTimeout: waitLimit,
		ControlPlaneStopTimeout:  waitLimit,
	}}
	cfg, err := c.env.Start()
	if err == nil {
		c.Server, err = newServer(process, cfg)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the control plane from %s: %w", assets, err), c.Stop())
	}
	return c, nil
}

// Stop ends every process and removes their files.
func (c *Cluster) Stop() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, other := range c.others {
		errs = append(errs, other.Down())
	}
	return errors.Join(append(errs, c.env.Stop(), os.RemoveAll(c.dir))...)
}

// AddServer starts another API server on the same etcd. It accepts the same
// credentials: see [Server.Redirect]. It runs until its Down, or Stop.
func (c *Cluster) AddServer() (*Server, error) {
	server, err := c.startServer(c.process.EtcdURL)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.others = append(c.others, server)
	return server, nil
}

// startServer starts an API server that reaches the cluster's etcd at the given
// address, and returns once it is ready.
func (c *Cluster) startServer(etcd *url.URL) (*Server, error) {
	process := newProcess(c.process.Path, c.dir)
	process.EtcdURL = etcd
	process.Authn = c.process.Authn
	process.CA = c.process.CA
	if err := process.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("start another API server: %w", err), process.Stop())
	}
	cfg := rest.CopyConfig(c.Config)
	cfg.Host = process.SecureServing.URL("https", "/").String()
	server, err := newServer(process, cfg)
	if err == nil {
		err = server.awaitReady()
	}
	if err != nil {
		return nil, errors.Join(err, process.Stop())
	}
	return server, nil
}

func newProcess(path, certDir string) *envtest.APIServer {
	process := &envtest.APIServer{Path: path, CertDir: certDir, StartTimeout: waitLimit, StopTimeout: waitLimit}
	process.Configure().
		// Without these two, open watches can hold up a stop for a minute.
		Set("shutdown-watch-termination-grace-period", "1s").
		Set("shutdown-send-retry-after", "true").
		// Tokens from one server are good on all, and no outside address is needed.
		Set("service-account-issuer", "https://localhost").
		Set("advertise-address", "127.0.0.1").
		Set("endpoint-reconciler-type", "none")
	return process
}

// Connect returns clients for an API server that runs elsewhere, and so cannot
// be stopped or restarted.
func Connect(cfg *rest.Config) (*Server, error) { return newServer(nil, cfg) }

func newServer(process *envtest.APIServer, cfg *rest.Config) (*Server, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	quiet := rest.CopyConfig(cfg)
	quiet.WarningHandlerWithContext = rest.NoWarnings{}
	objects, err := client.New(quiet, client.Options{Scheme: scheme})
	if err != nil {
		return nil, err
	}
	clientset, err := kubernetes.NewForConfig(quiet)
	if err != nil {
		return nil, err
	}
	return &Server{Config: cfg, Client: objects, Clientset: clientset, process: process}, nil
}

// Down stops the API server and leaves etcd running.
func (s *Server) Down() error { return s.process.Stop() }

// Up starts the API server again at the same address, and waits until it is ready.
func (s *Server) Up() error {
	if err := s.process.Start(); err != nil {
		return fmt.Errorf("restart the API server: %w", err)
	}
	return s.awaitReady()
}

// Restart is Down, then Up.
func (s *Server) Restart() error {
	if err := s.Down(); err != nil {
		return err
	}
	return s.Up()
}

// Redirect returns a copy of cfg that talks to s.
func (s *Server) Redirect(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Host = s.Config.Host
	return cfg
}

func (s *Server) awaitReady() error {
	return Await(context.Background(), func(ctx context.Context) error {
		return s.Clientset.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// Await calls try until it returns nil. It gives up, with try's last error,
// when ctx ends or after two minutes.
func Await(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(25 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %w", err)
		}
	}
}
