package livecert

import (
	"fmt"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/livecert/livecert/internal/engine/registry"
)

// claims has the names in use on each manager. AddReadyzCheck would silently
// replace another provider's check, and a manager can neither list its checks
// nor carry a value for us.
var claims sync.Map

type claim struct {
	// manager is its Elected channel, which identifies it through any wrapper.
	manager <-chan struct{}
	name    string
}

// claimName finds a name that no other provider has on mgr.
func claimName(mgr manager.Manager, o options) (name string, free func(), err error) {
	for n := 1; ; n++ {
		c := claim{manager: mgr.Elected(), name: registry.Numbered(o.name, n)}
		if _, taken := claims.LoadOrStore(c, struct{}{}); !taken {
			return c.name, func() { claims.Delete(c) }, nil
		}
		if o.named {
			return "", nil, fmt.Errorf("this manager already has a provider named %q", c.name)
		}
	}
}
