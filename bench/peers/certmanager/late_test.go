package certmanager_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/cachange"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

// The real cainjector is quick, so its watch of Secrets is made late. It adds to
// the bundle that it has cached, so a late watch of that would have it drop CAs.
func TestBehindALateCainjector(t *testing.T) {
	cluster := clusterWithCRDs(t)
	proxy, err := testcluster.NewProxy(cluster.Config)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	start(t, "cainjector", proxy.Config)

	run := func(open cachange.Opener) cachange.Result {
		delay := func(late time.Duration) { proxy.LagOnly("secrets", late) }
		return cachange.Run(t, cachange.Setup{Cluster: cluster, Open: open, BeforeChange: delay})
	}
	guarded := run(cachange.Guarded(cachange.FromSecret, false))
	t.Log("Guard:", guarded)
	assert.Empty(t, guarded.Failures)

	// This is what shows that the injector is late enough to matter.
	bare := run(cachange.FromSecret)
	t.Log("secret.New:", bare)
	require.NotEmpty(t, bare.Failures)
	assert.ErrorContains(t, bare.Failures[0], "certificate signed by unknown authority")
}
