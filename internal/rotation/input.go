package rotation

import (
	"crypto/x509"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/adopt"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
)

// An input is a [View], which is what a replica has read, after each Secret has been
// given its [adopt.Status] and our bundles have been found in each target. Nothing modifies it.
type input struct {
	config *Config
	naming format.Naming
	now    time.Time
	// clockIsWrong is set if certificates that this replica dated would not be valid yet, or no longer.
	clockIsWrong bool
	// unconfirmed is set unless the CA's Secret was read live, after everything else.
	unconfirmed bool
	// namespaceLabels are those of that Secret's namespace, or nil if they are unknown.
	namespaceLabels map[string]string

	// main is the CA's Secret, and extras are those of the other certificates that it signs.
	main    secret
	extras  []secret
	targets targets

	// state is that of the CA's Secret if it is Managed, and nil otherwise.
	state *format.State
	// base is what a write to the CA's Secret starts from. It is nil for a new one.
	base *corev1.Secret
}

// A secret is one of the rotator's Secrets.
type secret struct {
	adopt.Secret
	Access
	subject issue.Subject
}

func newSecret(judged adopt.Secret, access Access, subject issue.Subject) secret {
	if access.ReadErr != nil {
		judged.Status = adopt.Unreadable
	}
	return secret{Secret: judged, Access: access, subject: subject}
}

func (s secret) name() string { return s.subject.SecretName() }

// isStuck is true if no write of ours is about to bring the Secret up to date.
func (s secret) isStuck() bool { return !s.IsWritable() || s.WriteErr != nil }

func judgeView(c *Config, v *View, b *backup, now time.Time) *input {
	in := &input{
		config:          c,
		naming:          c.naming(),
		now:             now,
		clockIsWrong:    v.Skew.Abs() > format.Backdate,
		unconfirmed:     v.Unconfirmed,
		namespaceLabels: v.NamespaceLabels,
	}
	objects := make([]*target.Object, len(v.Targets))
	for i, t := range v.Targets {
		objects[i] = t.Object
	}

	judge := c.judge()
	in.main = newSecret(judge.Main(v.Main.Secret, b.main, objects), v.Main.Access, c.Main)
	if in.main.Status == adopt.Managed {
		in.state = in.main.State
	}
	in.base = in.main.Object
	if in.base == nil && b.main != nil {
		in.base = recreated(b.main.Object)
	}

	var published []*x509.Certificate
	if in.main.Refusal == nil && in.main.State != nil {
		published = in.main.State.Published()
	}
	for i, extra := range v.Extras {
		in.extras = append(in.extras, newSecret(judge.Extra(extra.Secret, b.extras[i], published), extra.Access, c.Extras[i]))
	}
	in.targets = assessTargets(objects, v.Targets, in.serverHosts(published))
	return in
}

// serverHosts returns the names by which a target's entry is known to be ours. Stored
// names count too, so that the old replicas of a rollout keep the entries of new ones current.
func (in *input) serverHosts(published []*x509.Certificate) []string {
	var hosts []string
	add := func(s secret, trustsLeaf bool) {
		subject := s.subject
		if s.Refusal == nil && trustsLeaf {
			subject = subject.Extending(s.Leaf)
		}
		if subject.IsServer() {
			hosts = append(hosts, subject.Hosts...)
		}
	}
	add(in.main, true)
	for _, extra := range in.extras {
		// Whoever may write an extra Secret must not get to choose the entries.
		add(extra, slices.ContainsFunc(published, extra.LeafIsFrom))
	}
	return hosts
}

func (in *input) issuer() issue.Issuer { return in.config.issuer(in.now) }

// annotations returns those that the CA's Secret will have after our write.
func (in *input) annotations() map[string]string {
	if in.base == nil {
		return in.config.Annotations
	}
	return withMissing(in.base.Annotations, in.config.Annotations)
}

// callers returns the clients of the main certificate, as far as the targets tell.
func (in *input) callers() adopt.Callers {
	return adopt.Callers{
		Subject:  in.config.Main,
		Targets:  in.targets.all,
		CAs:      trust.Union(in.main.CAs, in.targets.cas),
		AreKnown: in.state != nil && in.targets.anyWithSay(hasCallers),
	}
}

// certificates returns all that the Secrets and the targets hold.
func (in *input) certificates() []*x509.Certificate {
	certs := slices.Concat(in.targets.cas, in.main.CAs)
	for _, s := range append([]secret{in.main}, in.extras...) {
		if s.Leaf != nil {
			certs = append(certs, s.Leaf.Chain...)
		}
	}
	return certs
}

// untilNextDate returns how soon a certificate comes into or goes out of date, or zero.
// Almost every part of the decision depends on that.
func (in *input) untilNextDate() time.Duration {
	return until(trust.NextChange(in.certificates(), in.now), in.now)
}

// until returns the time from now to then, or zero if then is zero or has passed.
func until(then, now time.Time) time.Duration { return max(0, then.Sub(now)) }
