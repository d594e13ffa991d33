package guard_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/cachange"
)

func TestAdmissionsWhileTheCAChanges(t *testing.T) {
	cluster := suite.Cluster(t)
	lagging, err := cluster.AddLaggingServer()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, lagging.Close()) })
	lagging.Lag(400 * time.Millisecond)

	reads := cachange.Guarded(cachange.FromSecret, false)
	injects, injectsMounts := cachange.Guarded(cachange.FromSecret, true), cachange.Guarded(cachange.FromMount, true)
	apart := [...]time.Duration{0, time.Second, 3 * time.Second}
	for name, setup := range map[string]cachange.Setup{
		"an injector that adds":                       {Open: reads, Injector: cachange.Adds},
		"an injector that adds, and a lagging server": {Open: reads, Injector: cachange.Adds, Second: lagging.Server},
		"an injector that adds, and pods restarting":  {Open: reads, Injector: cachange.Adds, Churn: true},
		"Inject from a Secret, and a lagging server":  {Open: injects, Second: lagging.Server},
		"Inject from mounts":                          {Open: injectsMounts, MountLags: apart},
		"Inject from mounts, and pods restarting":     {Open: injectsMounts, MountLags: apart, Churn: true},
		"an injector that replaces":                   {Open: reads, Injector: cachange.Replaces},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			setup.Cluster = cluster
			result := cachange.Run(t, setup)
			t.Log(result)
			if setup.Injector != cachange.Replaces {
				assert.Empty(t, result.Failures)
				return
			}
			median := result.Switches[cachange.Changes/2]
			t.Logf("from the injector's request to the last replica's switch: median %s, longest %s", median, result.Switches[cachange.Changes-1])
			assert.Zero(t, result.Stray, "failures outside the switch")
			assert.Less(t, median, 2*time.Second, "the switch must not wait out Settle")
		})
	}
}
