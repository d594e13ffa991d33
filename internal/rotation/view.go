package rotation

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A View is what a replica has read. Main must have been read live, after
// everything else: in any other order a paused replica could pair an old Secret
// with a new target, and put back a pruned CA.
type View struct {
	// Targets may come and go between views.
	Targets []TargetView
	// Extras are in the order of the Config.
	Extras []SecretView
	Main   SecretView
	// Unconfirmed is set if Main is only what a watch showed, and so may be older
	// than the rest. The writes that are planned on such a view must not be sent.
	Unconfirmed bool
	// Skew is how far this replica's clock is ahead of the API server's.
	Skew time.Duration
	// NamespaceLabels are those of the main Secret's namespace; nil if unknown.
	NamespaceLabels map[string]string
}

// Access is how the last requests for an object went.
type Access struct {
	// ReadErr is set unless the object, or its absence, is known.
	ReadErr error
	// WriteErr says why the last write failed or did not last.
	WriteErr error
}

// A TargetView is a target as it was last read.
type TargetView struct {
	Spec target.Spec
	// Object is nil if the target does not exist.
	Object *target.Object
	Access
}

func (t TargetView) member() target.Member {
	return target.Member{Spec: t.Spec, Object: t.Object, ReadErr: t.ReadErr}
}

func (v *View) members() []target.Member {
	members := make([]target.Member, len(v.Targets))
	for i, t := range v.Targets {
		members[i] = t.member()
	}
	return members
}

// A SecretView is a Secret as it was last read.
type SecretView struct {
	*Stored
	Access
}

// stuck is true if no write of ours is about to bring the Secret up to date.
func (s SecretView) stuck() bool { return s.ReadErr != nil || s.WriteErr != nil || s.Refusal != nil }

func (v *View) skewed() bool { return v.Skew.Abs() > Backdate }

// targetCAs returns every CA in any target.
func (v *View) targetCAs() []*x509.Certificate {
	var lists [][]*x509.Certificate
	for _, t := range v.Targets {
		if t.ReadErr == nil && t.Object != nil {
			for _, slot := range t.Object.Slots {
				lists = append(lists, slot.Recovered)
			}
		}
	}
	return trust.Union(lists...)
}

// A resolvedTarget is a target, narrowed to the bundles that are ours to write.
type resolvedTarget struct {
	TargetView
	slots []target.Slot
	// unusable says what the spec asked for in vain.
	unusable error
}

func (c *Config) resolveTargets(v *View) []resolvedTarget {
	covered := c.coverage(v)
	targets := make([]resolvedTarget, len(v.Targets))
	for i, m := range target.ExcuseForeign(v.members(), covered) {
		t := resolvedTarget{TargetView: TargetView{Spec: m.Spec, Object: m.Object, Access: v.Targets[i].Access}}
		if t.ReadErr == nil && t.Object != nil {
			t.slots, t.unusable = t.Spec.Select(t.Object, covered)
		}
		targets[i] = t
	}
	return targets
}

// coverage counts the stored names too, so that old replicas of a rollout keep
// the entries of new ones current.
func (c *Config) coverage(v *View) func(host string) bool {
	var names x509.Certificate
	add := func(subject Subject) {
		if slices.Contains(subject.Usages, x509.ExtKeyUsageServerAuth) {
			addHosts(&names, subject.Hosts)
		}
	}
	main, published := c.Main, []*x509.Certificate(nil)
	if stored := v.Main.Stored; stored != nil && stored.Refusal == nil {
		main = main.extending(stored.Leaf)
		if stored.State != nil {
			published = stored.State.Published()
		}
	}
	add(main)
	for i, subject := range c.Extras {
		// Whoever may write an extra Secret must not choose the entries.
		if stored := v.Extras[i].Stored; stored != nil && stored.Refusal == nil && slices.ContainsFunc(published, stored.issuedBy) {
			subject = subject.extending(stored.Leaf)
		}
		add(subject)
	}
	return func(host string) bool { return names.VerifyHostname(host) == nil }
}

func (t resolvedTarget) usable() bool { return len(t.slots) > 0 && t.unusable == nil }

// every says whether the target can be used, and all its bundles pass.
func (t resolvedTarget) every(pass func(target.Slot) bool) bool {
	return t.usable() && !slices.ContainsFunc(t.slots, func(slot target.Slot) bool { return !pass(slot) })
}

func (t resolvedTarget) holds(ca *x509.Certificate) bool {
	return t.every(func(slot target.Slot) bool { return contains(slot.Trusted, ca) })
}

// stuck is true if no write of ours is about to bring the target up to date.
func (t resolvedTarget) stuck() bool {
	return t.ReadErr != nil || t.WriteErr != nil || t.Object == nil || t.unusable != nil
}

func (t resolvedTarget) absent() bool { return t.ReadErr == nil && t.Object == nil }
