// Package secret_test tests the Secret provider on a real API server.
package secret_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
	"github.com/livecert/livecert/test/internal/rig"
)

var suite testcluster.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

// subject is a running provider, with what it has reported.
type subject struct {
	provider.CertificateProvider
	stop func()

	mu     sync.Mutex
	errs   []error
	logged []string
}

// start runs a provider for the named Secrets, with the least RBAC that works.
func start(t *testing.T, ns rig.Namespace, names ...string) *subject {
	t.Helper()
	return startWith(t, ns.Reader(t, names...).Config, secret.Options{Namespace: ns.Name, Names: names})
}

func startCAOnly(t *testing.T, ns rig.Namespace, names ...string) *subject {
	t.Helper()
	return startWith(t, ns.Reader(t, names...).Config, secret.Options{Namespace: ns.Name, Names: names, CAOnly: true})
}

func startWith(t *testing.T, cfg *rest.Config, opts secret.Options) *subject {
	t.Helper()
	s := &subject{}
	opts.OnError = func(err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.errs = append(s.errs, err)
	}
	opts.Logger = funcr.New(func(_, line string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.logged = append(s.logged, line)
	}, funcr.Options{})
	var err error
	s.CertificateProvider, err = secret.New(cfg, opts)
	require.NoError(t, err)
	s.stop = rig.Start(t, s.Start)
	return s
}

func (s *subject) loadErr() error  { return s.Snapshot().LoadErr }
func (s *subject) watchErr() error { return s.Snapshot().WatchErr }

func (s *subject) log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.logged, "\n")
}

func (s *subject) awaitHook(t *testing.T, want error) {
	t.Helper()
	rig.AwaitTrue(t, fmt.Sprintf("OnError gets %q", want), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return slices.ContainsFunc(s.errs, func(err error) bool { return errors.Is(err, want) })
	})
}

func (s *subject) serves(want ...*testcerts.Cert) bool {
	return slices.EqualFunc(s.Snapshot().Certificates, want, func(have provider.Certificate, want *testcerts.Cert) bool {
		return have.TLS.Leaf.Equal(want.X509)
	})
}

func (s *subject) awaitServes(t *testing.T, want ...*testcerts.Cert) {
	t.Helper()
	rig.Await(t, func() error {
		if !s.serves(want...) {
			return errors.Join(errors.New("other certificates are in service"), s.loadErr(), s.watchErr())
		}
		return nil
	})
}

func (s *subject) trusts() []string {
	var names []string
	for _, ca := range s.Snapshot().CAs {
		names = append(names, ca.Subject.CommonName)
	}
	return names
}

func (s *subject) awaitTrusts(t *testing.T, names ...string) {
	t.Helper()
	rig.AwaitTrue(t, fmt.Sprint("CAs are ", names), func() bool { return slices.Equal(s.trusts(), names) })
}

func newLeaf(hosts ...string) *testcerts.Cert { return testcerts.NewCA("ca").Leaf(hosts...) }

func with(data rig.Data, key string, value []byte) rig.Data {
	data[key] = value
	return data
}
