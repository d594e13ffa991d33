// Package registry puts a provider's metrics on a Prometheus registry, under a
// name that is free.
package registry

import (
	"errors"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/livecert/livecert/internal/engine"
)

// maxSuffix stops the search on a registry that calls everything a duplicate.
const maxSuffix = 10_000

// Register adds the collector for name. If reg has that already, it takes the
// first free one of name-2, name-3 and so on, and returns the name that it took.
func Register(reg prometheus.Registerer, name string, collector func(name string) prometheus.Collector) (unregister func(), taken string, err error) {
	for n := 1; n <= maxSuffix; n++ {
		taken = Numbered(name, n)
		c := collector(taken)
		if err = reg.Register(c); err == nil {
			// A second call would remove whoever has the name by then.
			return sync.OnceFunc(func() { reg.Unregister(c) }), taken, nil
		}
		if !errors.As(err, new(prometheus.AlreadyRegisteredError)) {
			break
		}
	}
	return func() {}, "", fmt.Errorf("register metrics for %q: %w", name, err)
}

// provisional has the series that providers export by themselves, as a
// certwatcher does, until a manager exports them.
var provisional sync.Map // of *engine.Feed to func()

// Provisional notes the series of the provider behind s, for [Supersede]. It
// returns unregister, extended to forget them.
func Provisional(s *engine.Snapshot, unregister func()) func() {
	key := engine.Feeds(s)[0]
	forget := func() {
		provisional.Delete(key)
		unregister()
	}
	provisional.Store(key, forget)
	return forget
}

// Supersede removes the provisional series of every provider behind s, which
// are now exported under another name.
func Supersede(s *engine.Snapshot) {
	for _, feed := range engine.Feeds(s) {
		if forget, ok := provisional.Load(feed); ok {
			forget.(func())()
		}
	}
}

// Numbered returns the nth name that Register tries, counting from 1.
func Numbered(name string, n int) string {
	if n == 1 {
		return name
	}
	return fmt.Sprintf("%s-%d", name, n)
}
