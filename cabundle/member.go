package cabundle

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/livecert/livecert/internal/target"
	"github.com/livecert/livecert/internal/trust"
)

// A member is one object of a Guard's targets, with its bundles sorted by owner.
type member struct {
	target.Member
	// others are for hosts that the source has never covered.
	ours, others []target.Slot
	// excused is set if a selector matched it, but it calls only other servers.
	excused bool
	err     error
}

func newMember(object target.Member, covered func(host string) bool) member {
	m := member{Member: object}
	switch {
	case m.ReadErr != nil:
		m.err = fmt.Errorf("%s: %w", m.Spec, m.ReadErr)
		return m
	case m.Object == nil:
		m.err = m.Spec.Missing()
		return m
	}
	slots, err := m.Spec.Select(m.Object, func(string) bool { return true })
	if err != nil {
		m.err = fmt.Errorf("%s: %w", m.Spec, err)
	}
	// Entries that the target names are ours whatever their host.
	chosen, _ := m.Spec.Select(m.Object, covered)
	for _, slot := range slots {
		named := slot.Name != "" && slices.ContainsFunc(chosen, func(c target.Slot) bool { return c.Name == slot.Name })
		if named || covered(slot.Host) {
			m.ours = append(m.ours, slot)
		} else {
			m.others = append(m.others, slot)
		}
	}
	return m
}

func (m member) warnings() (warnings []string) {
	mayBeAbsent := m.Spec.Optional() && m.Object == nil && m.ReadErr == nil
	if m.err != nil && !mayBeAbsent && !errors.Is(m.err, target.ErrUnread) {
		warnings = append(warnings, m.err.Error())
	}
	if m.excused && len(m.others) > 0 {
		return append(warnings, fmt.Sprintf("%s is left to another server, since the certificate does not cover its host %s: "+
			"add that name, or narrow the selector", m.Spec, trust.Quote(m.others[0].Host)))
	}
	for _, slot := range m.others {
		if len(m.ours) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s (entry %s) is left to another server, since the certificate does not cover its host %s: "+
				"add that name, or choose entries with Target.Entries", m.Spec, trust.Quote(slot.Name), trust.Quote(slot.Host)))
		}
	}
	return warnings
}

// hosts remembers which hosts the source has covered, so that a renewal which
// drops one is a fault and not a change of owner.
type hosts struct {
	mu      sync.Mutex
	chains  [][]*x509.Certificate
	covered map[string]bool
}

func (h *hosts) learn(chains [][]*x509.Certificate) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.chains = chains
}

func (h *hosts) covers(host string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.covered[host] && slices.ContainsFunc(h.chains, func(chain []*x509.Certificate) bool { return trust.Covers(chain[0], host) }) {
		h.covered[host] = true
	}
	return h.covered[host]
}
