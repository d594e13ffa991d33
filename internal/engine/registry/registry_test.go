package registry_test

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/engine/registry"
)

func TestTakenNamesAreNumberedAndFreed(t *testing.T) {
	reg := prometheus.NewPedanticRegistry()
	register := func(want string) func() {
		r, got, err := registry.Register(reg, "p", func(name string) prometheus.Collector {
			return prometheus.NewGauge(prometheus.GaugeOpts{Name: "g", Help: "A gauge.", ConstLabels: prometheus.Labels{"provider": name}})
		})
		require.NoError(t, err)
		require.Equal(t, want, got)
		return r
	}
	first := register("p")
	register("p-2")
	register("p-3")
	first()
	register("p")
	first()
	require.Equal(t, 3, testutil.CollectAndCount(reg))
}
