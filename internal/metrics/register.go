// Package metrics exports a provider's state to Prometheus. It reads a snapshot
// at each scrape, so reloads and handshakes pay nothing for it.
package metrics

import (
	"errors"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/livecert/livecert/provider"
)

// maxSuffix stops the search on a registry that calls everything a duplicate.
const maxSuffix = 10_000

// Register exports what snapshot returns, with name as the "provider" label.
// If reg has that name already, it takes the first free one of name-2, name-3
// and so on. Calling unregister frees the name; further calls do nothing.
func Register(reg prometheus.Registerer, name string, snapshot func() *provider.Snapshot) (registeredName string, unregister func(), err error) {
	switch {
	case reg == nil:
		return "", nil, errors.New("register metrics: the registry is nil")
	case snapshot == nil:
		return "", nil, errors.New("register metrics: the snapshot function is nil")
	case name == "":
		return "", nil, errors.New("register metrics: the name is empty")
	}
	for n := 1; n <= maxSuffix; n++ {
		registeredName = Numbered(labelValue(name), n)
		c := newCollector(registeredName, snapshot)
		if err = reg.Register(c); err == nil {
			// A second call would remove whoever has the name by then.
			return registeredName, sync.OnceFunc(func() { reg.Unregister(c) }), nil
		}
		if !errors.As(err, new(prometheus.AlreadyRegisteredError)) {
			break
		}
	}
	return "", nil, fmt.Errorf("register metrics for %q: %w", name, err)
}

// Numbered returns the nth name that Register tries, counting from 1.
func Numbered(name string, n int) string {
	if n == 1 {
		return name
	}
	return fmt.Sprintf("%s-%d", name, n)
}
