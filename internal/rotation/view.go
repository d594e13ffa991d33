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

// A TargetView is one object of a target, as it was last read.
type TargetView struct {
	Object *target.Object
	// WriteErr says why the last write failed or did not last.
	WriteErr error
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
		for _, slot := range t.Object.Bundles {
			lists = append(lists, slot.Recovered)
		}
	}
	return trust.Union(lists...)
}

func (c *Config) assess(v *View) target.Assessments {
	objects := make([]*target.Object, len(v.Targets))
	writeErrs := map[*target.Object]error{}
	for i, t := range v.Targets {
		objects[i] = t.Object
		if t.WriteErr != nil {
			writeErrs[t.Object] = t.WriteErr
		}
	}
	return target.Assess(objects, target.Server{Covers: c.coverage(v), WriteErr: func(o *target.Object) error { return writeErrs[o] }})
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

func hasCallers(t target.Assessment) bool { return len(t.Callers) > 0 }

// every says whether the target has callers, and all their bundles pass.
func every(t target.Assessment, pass func(target.Bundle) bool) bool {
	return hasCallers(t) && !slices.ContainsFunc(t.Callers, func(slot target.Bundle) bool { return !pass(slot) })
}

func holds(t target.Assessment, ca *x509.Certificate) bool {
	return every(t, func(slot target.Bundle) bool { return contains(slot.Trusted, ca) })
}
