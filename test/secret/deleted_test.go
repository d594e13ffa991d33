package secret_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/test/internal/rig"
)

// The tests of package secret check the exact moment, in virtual time. This one
// shows that the deadline holds through the periodic reads of a real watch.
func TestCAOfADeletedSecretGoesAfterThreeMinutes(t *testing.T) {
	if os.Getenv("LIVECERT_SLOW") == "" {
		t.Skip("it takes three minutes; set LIVECERT_SLOW to run it")
	}
	t.Parallel()
	ns, a, b := rig.NewNamespace(t, &suite), testcerts.NewCA("a"), testcerts.NewCA("b")
	ns.Put(t, "a", with(rig.Pair(a.Leaf()), "ca.crt", a.CertPEM()))
	ns.Put(t, "b", with(rig.Pair(b.Leaf()), "ca.crt", b.CertPEM()))
	subjects := []*subject{start(t, ns, "a", "b"), startCAOnly(t, ns, "a", "b")}
	for _, s := range subjects {
		s.awaitTrusts(t, "a", "b")
	}

	deleted := time.Now()
	ns.Delete(t, "a")
	someDropped := func() bool { return len(subjects[0].trusts()) < 2 || len(subjects[1].trusts()) < 2 }
	require.Eventually(t, someDropped, 4*time.Minute, 100*time.Millisecond)
	require.GreaterOrEqual(t, time.Since(deleted), 3*time.Minute)
	for _, s := range subjects {
		s.awaitTrusts(t, "b")
		require.Error(t, s.admits(t, a.Leaf()))
		require.NoError(t, s.admits(t, b.Leaf()))
		require.ErrorContains(t, s.loadErr(), "does not exist")
	}
	require.Less(t, time.Since(deleted), 4*time.Minute)
}
