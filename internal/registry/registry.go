// Package registry puts a provider's metrics on a Prometheus registry, under a
// name that is free.
package registry

import (
	"errors"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// maxSuffix stops the search on a registry that calls everything a duplicate.
const maxSuffix = 10_000

// A Registration is a collector on a registry. The zero value is none.
type Registration struct {
	unregister func()
}

// Register adds the collector for name. If reg has that already, it takes the
// first free one of name-2, name-3 and so on, and returns the name that it took.
func Register(reg prometheus.Registerer, name string, collector func(name string) prometheus.Collector) (r Registration, taken string, err error) {
	for n := 1; n <= maxSuffix; n++ {
		taken = Numbered(name, n)
		c := collector(taken)
		if err = reg.Register(c); err == nil {
			// A second call would remove whoever has the name by then.
			return Registration{sync.OnceFunc(func() { reg.Unregister(c) })}, taken, nil
		}
		if !errors.As(err, new(prometheus.AlreadyRegisteredError)) {
			break
		}
	}
	return Registration{}, "", fmt.Errorf("register metrics for %q: %w", name, err)
}

// Registered is a Registration, or a provider that embeds its own.
type Registered interface{ registration() Registration }

func (r Registration) registration() Registration { return r }

// Unregister frees the name. Further calls do nothing.
func Unregister(r Registered) {
	if unregister := r.registration().unregister; unregister != nil {
		unregister()
	}
}

// Numbered returns the nth name that Register tries, counting from 1.
func Numbered(name string, n int) string {
	if n == 1 {
		return name
	}
	return fmt.Sprintf("%s-%d", name, n)
}
