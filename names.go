package livecert

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/livecert/livecert/internal/metrics"
)

// claimName finds a name that no other provider has on mgr. AddReadyzCheck
// would silently replace that provider's check, and a manager can neither list
// its checks nor carry a value for us. So the claims are kept in the table that
// all managers share already: controller-runtime's metrics registry.
func claimName(mgr manager.Manager, o options) (name string, free func(), err error) {
	ledger := ctrlmetrics.Registry
	for n := 1; ; n++ {
		name = metrics.Numbered(o.name, n)
		c := claim{manager: mgr.Elected(), name: name}
		switch err := ledger.Register(c); {
		case err == nil:
			return name, func() { ledger.Unregister(c) }, nil
		case !errors.As(err, new(prometheus.AlreadyRegisteredError)):
			return "", nil, fmt.Errorf("claim the name %q: %w", name, err)
		case o.named:
			return "", nil, fmt.Errorf("this manager already has a provider named %q", name)
		}
	}
}

// A claim is a collector that has an identity and no metrics.
type claim struct {
	// manager is the Elected channel, which is the same through any wrapper.
	// Holding it keeps its address from being reused.
	manager <-chan struct{}
	name    string
}

func (c claim) Describe(descs chan<- *prometheus.Desc) {
	descs <- prometheus.NewDesc("livecert_name_claim", "Never exported.", nil,
		prometheus.Labels{"manager": fmt.Sprintf("%p", c.manager), "name": c.name})
}

func (claim) Collect(chan<- prometheus.Metric) {}
