package target

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Slot is the old name of Bundle.
type Slot = Bundle

// NewSlot is the old name of NewBundle.
func NewSlot(name, host string, data []byte) Slot { return NewBundle(name, host, data) }

// A Member is the old form of an Object.
type Member struct {
	Spec    Spec
	Object  *Object
	ReadErr error
}

// Of returns m as one Object.
func Of(m Member) *Object {
	if m.Object == nil || m.ReadErr != nil {
		return m.Spec.Unread(m.ReadErr)
	}
	o := *m.Object
	o.Spec, o.Exists = m.Spec, true
	if o.Bundles == nil {
		o.Bundles = o.Slots
	}
	return &o
}

// Select returns the slots of o that s means. Unless s says otherwise, those of
// a webhook configuration, and of whatever a selector matched, are the ones whose
// host is covered. The error says what s asked for in vain; there may be slots
// beside it.
func (s Spec) Select(o *Object, covered func(host string) bool) ([]Slot, error) {
	byHost := s.kind.hasEntries() || s.selectedBy != ""
	if o.Unusable != nil || !byHost || s.allEntries {
		return o.Slots, o.Unusable
	}
	var chosen []Slot
	if s.entries != nil {
		var missing []string
		for _, name := range s.entries {
			if i := slices.IndexFunc(o.Slots, func(slot Slot) bool { return slot.Name == name }); i >= 0 {
				chosen = append(chosen, o.Slots[i])
			} else {
				missing = append(missing, name)
			}
		}
		if missing != nil {
			return chosen, fmt.Errorf("it has no webhook entry named %s", strings.Join(missing, " or "))
		}
		return chosen, nil
	}
	var hosts []string
	for _, slot := range o.Slots {
		if slot.Host == "" || covered(slot.Host) {
			chosen = append(chosen, slot)
		} else if !slices.Contains(hosts, slot.Host) {
			hosts = append(hosts, slot.Host)
		}
	}
	if chosen == nil {
		return nil, fmt.Errorf("%w, which call %s: add that name to the certificate, or choose entries with Target.Entries", errNotCovered, strings.Join(hosts, ", "))
	}
	return chosen, nil
}

// ExcuseForeign returns members with those made optional that a selector matched
// but that call only other servers. Labels often span several components. If all
// that a selector matched are such, none is excused.
func ExcuseForeign(members []Member, covered func(host string) bool) []Member {
	hasOurs, foreign := map[string]bool{}, []int(nil)
	for i, m := range members {
		if m.Spec.selectedBy == "" || m.Object == nil {
			continue
		}
		if _, err := m.Spec.Select(m.Object, covered); errors.Is(err, errNotCovered) {
			foreign = append(foreign, i)
		} else {
			hasOurs[m.Spec.selectedBy] = true
		}
	}
	members = slices.Clone(members)
	for _, i := range foreign {
		spec := &members[i].Spec
		spec.optional = spec.optional || hasOurs[spec.selectedBy]
	}
	return members
}
