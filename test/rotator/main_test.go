// Package rotator_test runs the rotator and package cabundle against a real API server.
package rotator_test

import (
	"context"
	"crypto/x509"
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/rotator"
)

// OpenShift has this plugin, and what works with it works without.
var suite = testcluster.Suite{Flags: []string{"enable-admission-plugins=OwnerReferencesPermissionEnforcement"}}

func TestMain(m *testing.M) {
	// These tests mostly wait out Settle and Overlap, so more of them can run at
	// once than there are cores. The command line, parsed later, overrides this.
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	// net/http logs each refused handshake.
	log.SetOutput(io.Discard)
	os.Exit(suite.Run(m))
}

const (
	// Admissions fail only if a replica or the API server stalls for overlap.
	settle    = time.Second
	overlap   = 6 * time.Second
	waitLimit = 2 * time.Minute
)

// quickly is for tests that count no failures, and so need no margins.
func quickly(o *rotator.Options) { o.Settle, o.Overlap = 200*time.Millisecond, 400*time.Millisecond }

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	awaitEvery(t, 100*time.Millisecond, what, done) // Many conditions cost a request.
}

func awaitEvery(t *testing.T, pause time.Duration, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitLimit); !done(); time.Sleep(pause) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for "+what)
	}
}

func awaitNoError(t *testing.T, try func(context.Context) error) {
	t.Helper()
	require.NoError(t, testcluster.Await(t.Context(), try))
}

func parse(bundle []byte) []*x509.Certificate { return pemread.Salvage(bundle) }

func holds(certs []*x509.Certificate, cert *x509.Certificate) bool {
	return slices.ContainsFunc(certs, cert.Equal)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
