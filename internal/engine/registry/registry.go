// Package registry puts a provider's metrics on a Prometheus registry, under a
// name that is free.
package registry

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/livecert/livecert/provider"
)

// maxSuffix stops the search on a registry that calls everything a duplicate.
const maxSuffix = 10_000

// Register adds the collector for name. If reg has that already, it takes the
// first free one of name-2, name-3 and so on, and returns the name that it took.
func Register(reg prometheus.Registerer, name string, collector func(name string) prometheus.Collector) (unregister func(), taken string, err error) {
	for n := 1; n <= maxSuffix; n++ {
		taken = Numbered(name, n)
		c := collector(taken)
		err = reg.Register(c)
		if err == nil {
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
var provisional sync.Map // The keys are of type *series.

type series struct {
	snapshot   func() *provider.Snapshot
	unregister func()
}

// Provisional notes a provider's own series, for [Supersede]. It returns
// unregister, extended to forget them. The snapshot is nil once the provider has gone.
func Provisional(snapshot func() *provider.Snapshot, unregister func()) func() {
	s := &series{snapshot: snapshot, unregister: unregister}
	provisional.Store(s, nil)
	return s.remove
}

func (s *series) remove() {
	provisional.Delete(s)
	s.unregister()
}

// Supersede removes the provisional series of every provider that has a
// certificate in exported, since that is now exported under another name.
// Providers pass certificates on by pointer, so this sees through any nesting.
func Supersede(exported *provider.Snapshot) {
	for key := range provisional.Range {
		s := key.(*series)
		if shareCertificate(s.snapshot(), exported) {
			s.remove()
		}
	}
}

func shareCertificate(a, b *provider.Snapshot) bool {
	if a == nil || b == nil {
		return false
	}
	for _, cert := range a.Certificates {
		if slices.ContainsFunc(b.Certificates, func(other provider.Certificate) bool { return other.TLS == cert.TLS }) {
			return true
		}
	}
	return false
}

// Numbered returns the nth name that Register tries, counting from 1.
func Numbered(name string, n int) string {
	if n == 1 {
		return name
	}
	return fmt.Sprintf("%s-%d", name, n)
}
