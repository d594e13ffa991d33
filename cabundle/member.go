package cabundle

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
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

// target returns m as Guard's choice sees it.
func (m member) target() choice.Target {
	t := choice.Target{Name: m.Spec.String(), Optional: m.Spec.Optional(), Entries: entriesOf(m.ours), Err: m.err}
	switch {
	case m.excused:
		t.Others, t.Disown = entriesOf(m.others), "narrow the selector"
	case len(m.ours) == 0:
		t.Entries = entriesOf(m.others) // Their refusal says which name is lacking.
	case !t.Optional:
		t.Others, t.Disown = entriesOf(m.others), "list this server's entries with Target.Entries"
	}
	return t
}

func entriesOf(slots []target.Slot) []choice.Entry {
	entries := make([]choice.Entry, len(slots))
	for i, slot := range slots {
		entries[i] = choice.Entry{Name: slot.Name, Host: slot.Host, Bundle: slot.Data}
	}
	return entries
}

func (m member) conditions() (conditions []provider.Condition) {
	name := m.Spec.String()
	warn := func(reason provider.Reason, subject, message string) {
		conditions = append(conditions, engine.Warning(reason, subject, message))
	}
	switch {
	case m.err == nil || errors.Is(m.err, target.ErrUnread):
	case m.ReadErr != nil:
		warn(provider.ReasonTargetFailed, name, m.err.Error())
	case m.Object != nil:
		warn(provider.ReasonTargetUnusable, name, m.err.Error())
	case !m.Spec.Optional():
		warn(provider.ReasonTargetMissing, name, m.err.Error())
	}
	if m.Object != nil && m.Object.TakenList != "" {
		warn(provider.ReasonListTakenOver, name, name+": "+m.Object.TakenList)
	}
	if m.excused && len(m.others) > 0 {
		warn(provider.ReasonHostNotCovered, name, fmt.Sprintf("%s is left to another server, since the certificate does not cover its host %s: "+
			"add that name, or narrow the selector", name, trust.Quote(m.others[0].Host)))
	} else if len(m.ours) > 0 {
		for _, slot := range m.others {
			entry := fmt.Sprintf("entry %s of %s", trust.Quote(slot.Name), name)
			warn(provider.ReasonHostNotCovered, entry, fmt.Sprintf("%s is left to another server, since the certificate does not cover its host %s: "+
				"add that name, or choose entries with Target.Entries", entry, trust.Quote(slot.Host)))
		}
	}
	return conditions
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
