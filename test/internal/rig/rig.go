// Package rig has the steps that the real-API-server tests share, beside the
// webhook and replicas that package fixture sets up. Each fails the test if it
// cannot be done, and cleans up after it.
package rig

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
)

// A Namespace is where one test keeps its Secrets and custom resources.
type Namespace struct {
	Name    string
	Cluster *testcluster.Cluster
}

// NewNamespace makes a namespace on the suite's cluster.
func NewNamespace(t *testing.T, suite *testcluster.Suite) Namespace {
	t.Helper()
	cluster := suite.Cluster(t)
	name, err := cluster.Namespace(t.Context())
	require.NoError(t, err)
	return Namespace{Name: name, Cluster: cluster}
}

// Data is the content of a Secret.
type Data = map[string][]byte

// Pair returns cert under the usual keys.
func Pair(cert *testcerts.Cert) Data {
	return Data{"tls.crt": cert.CertPEM(), "tls.key": cert.KeyPEM()}
}

// Put creates or replaces an Opaque Secret.
func (n Namespace) Put(t *testing.T, name string, data Data) {
	t.Helper()
	require.NoError(t, n.Write(name, data))
}

// Write is Put for goroutines that may not fail the test.
func (n Namespace) Write(name string, data Data) error {
	secrets := n.Cluster.Clientset.CoreV1().Secrets(n.Name)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}
	_, err := secrets.Update(context.Background(), secret, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = secrets.Create(context.Background(), secret, metav1.CreateOptions{})
	}
	return err
}

// Delete deletes a Secret.
func (n Namespace) Delete(t *testing.T, name string) {
	t.Helper()
	require.NoError(t, n.Cluster.Clientset.CoreV1().Secrets(n.Name).Delete(context.Background(), name, metav1.DeleteOptions{}))
}

// Access is the right to use verbs on the named Secrets.
func (n Namespace) Access(verbs []string, names ...string) testcluster.RBAC {
	return testcluster.RBAC{Namespace: n.Name, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, ResourceNames: names, Verbs: verbs},
	}}
}

// Reader returns a user who may only list and watch the named Secrets.
func (n Namespace) Reader(t *testing.T, names ...string) *testcluster.User {
	t.Helper()
	user, err := n.Cluster.User(t.Context(), n.Access([]string{"list", "watch"}, names...))
	require.NoError(t, err)
	return user
}

// Proxy starts a fault proxy for cfg.
func Proxy(t *testing.T, cfg *rest.Config) *testcluster.Proxy {
	t.Helper()
	proxy, err := testcluster.NewProxy(cfg)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}

// Start runs start until the test ends or stop is called. It must return nil.
func Start(t *testing.T, start func(context.Context) error) (stop func()) {
	t.Helper()
	return fixture.Run(t, start)
}

// Await waits until try returns nil.
func Await(t *testing.T, try func() error) {
	t.Helper()
	fixture.Await(t, func(context.Context) error { return try() })
}

// AwaitTrue waits until holds does.
func AwaitTrue(t *testing.T, what string, holds func() bool) {
	t.Helper()
	Await(t, func() error {
		if !holds() {
			return errors.New(what)
		}
		return nil
	})
}

// AwaitReason waits until p has a condition with that reason, and returns it.
func AwaitReason(t *testing.T, p provider.CertificateProvider, reason provider.Reason) (found provider.Condition) {
	t.Helper()
	Await(t, func() error {
		conditions := p.Snapshot().Conditions
		for _, found = range conditions {
			if found.Reason == reason {
				return nil
			}
		}
		return fmt.Errorf("no %s among %v", reason, conditions)
	})
	return found
}

// AwaitError waits until get returns an error that contains text.
func AwaitError(t *testing.T, text string, get func() error) {
	t.Helper()
	_ = CatchError(t, text, get)
}

// CatchError is AwaitError, and returns that error.
func CatchError(t *testing.T, text string, get func() error) (err error) {
	t.Helper()
	Await(t, func() error {
		err = get()
		if err == nil || !strings.Contains(err.Error(), text) {
			return fmt.Errorf("want an error with %q, have %q", text, fmt.Sprint(err))
		}
		return nil
	})
	return err
}

// Port returns a free loopback port, and the address that it makes.
func Port(t *testing.T) (port int, address string) {
	t.Helper()
	port, err := testcluster.FreePort()
	require.NoError(t, err)
	return port, net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
}

// Get fetches url on a new connection, with config if it is an https URL. Any
// status but 200 is an error that holds the body.
func Get(url string, config *tls.Config) (string, error) {
	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	resp, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", resp.Status, body)
	}
	return string(body), err
}

// Probe returns a function that checks the plain HTTP path at address.
func Probe(address, path string) func() error {
	return func() error {
		_, err := Get("http://"+address+path, nil)
		return err
	}
}

// AwaitServed waits until a handshake with address shows want, for its first name.
func AwaitServed(t *testing.T, address string, ca, want *testcerts.Cert) {
	t.Helper()
	dialer := &tls.Dialer{Config: &tls.Config{RootCAs: testcerts.Pool(ca), ServerName: want.X509.DNSNames[0]}}
	require.NoError(t, testcluster.Await(t.Context(), func(ctx context.Context) error {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		if !conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Equal(want.X509) {
			return errors.New("another certificate is served")
		}
		return nil
	}))
}
