package secret_test

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
)

// caSecrets is a running provider of the Secrets a and b, each with a CA of its
// own name. It has a fake client, because minutes must pass in virtual time.
type caSecrets struct {
	provider.CertificateProvider
	t      *testing.T
	client corev1client.CoreV1Interface
}

// Secrets gives each Secret a namespace of its own, since the fake ignores field selectors.
func (s *caSecrets) Secrets(string) *caSecrets { return s }

func (s *caSecrets) selectedBy(opts metav1.ListOptions) corev1client.SecretInterface {
	return s.client.Secrets(opts.FieldSelector[len("metadata.name="):])
}

func (s *caSecrets) List(ctx context.Context, opts metav1.ListOptions) (*corev1.SecretList, error) {
	return s.selectedBy(opts).List(ctx, opts)
}

func (s *caSecrets) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return s.selectedBy(opts).Watch(ctx, opts)
}

func startCASecrets(t *testing.T, caOnly bool) *caSecrets {
	s := &caSecrets{t: t, client: fake.NewClientset().CoreV1()}
	s.create("a", issuedBy("a"))
	s.create("b", issuedBy("b"))
	var err error
	s.CertificateProvider, err = secret.NewForClient(s, secret.Options{
		Namespace: "ns", Names: []string{"a", "b"}, CAOnly: caOnly, Logger: logr.FromSlogHandler(slog.DiscardHandler),
	})
	require.NoError(t, err)
	conformance.Start(t, s)
	s.trustsAfter(time.Second, "a", "b")
	return s
}

// issuedBy returns the data of a TLS Secret under a new CA.
func issuedBy(name string) map[string][]byte {
	ca := testcerts.NewCA(name)
	leaf := ca.Leaf()
	return map[string][]byte{"ca.crt": ca.CertPEM(), "tls.crt": leaf.CertPEM(), "tls.key": leaf.KeyPEM()}
}

func (s *caSecrets) create(name string, data map[string][]byte) {
	object := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}
	_, err := s.client.Secrets(name).Create(s.t.Context(), object, metav1.CreateOptions{})
	require.NoError(s.t, err)
	synctest.Wait()
}

func (s *caSecrets) delete(name string) {
	require.NoError(s.t, s.client.Secrets(name).Delete(s.t.Context(), name, metav1.DeleteOptions{}))
	synctest.Wait()
}

func (s *caSecrets) trustsAfter(d time.Duration, want ...string) {
	s.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	var names []string
	for _, ca := range s.Snapshot().CAs {
		names = append(names, ca.Subject.CommonName)
	}
	slices.Sort(names)
	require.Equal(s.t, want, names)
	require.NoError(s.t, s.Ready(nil))
}

func TestCAsOfADeletedSecretGoWhileAnotherRemains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startCASecrets(t, true)
		s.delete("a")
		s.trustsAfter(3*time.Minute-time.Millisecond, "a", "b")
		require.ErrorContains(t, s.Snapshot().LoadErr, "stay trusted until")
		s.trustsAfter(time.Millisecond, "b")
		require.EqualError(t, s.Snapshot().LoadErr, "secret ns/a does not exist")
		require.Equal(t, provider.ReasonNotFound, s.Snapshot().Conditions[0].Reason)

		// Neither the loss of the other, nor a broken return, brings them back.
		s.delete("b")
		s.trustsAfter(time.Hour, "b")
		s.create("a", map[string][]byte{"ca.crt": []byte("junk")})
		s.trustsAfter(time.Hour, "b")
	})
}

func TestSecretsThatAreRestoredOneByOneLoseNoCA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startCASecrets(t, true)
		s.delete("a")
		s.trustsAfter(2*time.Minute, "a", "b")
		s.delete("b")
		s.trustsAfter(time.Hour, "a", "b")
		s.create("b", issuedBy("b"))
		s.trustsAfter(2*time.Minute, "a", "b")
		s.create("a", issuedBy("a"))
		s.trustsAfter(time.Hour, "a", "b")
		require.NoError(t, s.Snapshot().LoadErr)
	})
}

func TestCAOfADeletedSecretGoesAlthoughItsPairStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startCASecrets(t, false)
		s.delete("a")
		s.trustsAfter(3*time.Minute-time.Millisecond, "a", "b")
		s.trustsAfter(time.Millisecond, "b")
		require.Len(t, s.Snapshot().Certificates, 2, "the last good pair stays")
	})
}
