package target

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/livecert/livecert/internal/pki/trust"
)

var errNotCovered = errors.New("the certificate covers none of its webhook entries")

// A Server is what a provider knows of itself.
type Server struct {
	// Covers says whether one of the server's certificates is for host.
	Covers func(host string) bool
	// WriteErr says why the provider's writes to an object fail, or do not last.
	// It is nil for a provider that leaves the writing to others.
	WriteErr func(*Object) error
}

// An Assessment is what an object means to one server. Its slices may share
// memory with the object's, so nobody modifies them.
type Assessment struct {
	*Object
	// Ours are the bundles that are this server's to write, called or not.
	Ours []Bundle
	// Callers are those of Ours that have a say: readiness, the choice of a
	// certificate and a rotation all wait for them.
	Callers []Bundle
	// Others are for hosts that the server does not cover, and are taken for
	// another server's. Entries that Target.Entries leaves out are not among them.
	Others []Bundle
	// Problem says what the target asked for in vain, as when the object has no
	// place for a bundle. There may be bundles of ours beside it.
	Problem error
	// WriteErr is what [Server.WriteErr] said.
	WriteErr error
	// Deferred is set if the object cannot be put right until a pod is ready, and
	// says why. Readiness does not wait for such an object.
	Deferred string

	// uncovered are those of Ours that the user named, although no certificate is for their host.
	uncovered []Bundle
	// foreign is set if a selector matched the object along with some of ours,
	// and it calls only other servers. Labels often span several components.
	foreign bool
}

// Assessments are those of all of a provider's objects.
type Assessments []Assessment

// Assess applies the rule that only what can call a server has a say. The result
// is in the order of objects.
func Assess(objects []*Object, server Server) Assessments {
	all := make(Assessments, len(objects))
	hooks := findOwnWebhooks(objects, server.Covers)
	selectorsWithOurs := map[string]bool{}
	for i, o := range objects {
		a := AssessObject(o, server)
		a.Deferred = hooks.whyDeferred(&a, server)
		if o.Spec.IsSelected() && len(a.Ours) > 0 {
			selectorsWithOurs[o.Spec.Target()] = true
		}
		all[i] = a
	}
	for i := range all {
		a := &all[i]
		a.foreign = errors.Is(a.Problem, errNotCovered) && selectorsWithOurs[a.Spec.Target()]
	}
	return all
}

// AssessObject is the part of [Assess] that needs no other object. It leaves Deferred empty.
func AssessObject(o *Object, server Server) Assessment {
	a := Assessment{Object: o}
	if o.ReadErr != nil || !o.Exists {
		return a
	}
	if server.WriteErr != nil {
		a.WriteErr = server.WriteErr(o)
	}
	a.findOurs(server.Covers)
	if !o.Spec.Optional() || !a.IsStuck() {
		a.Callers, _ = partition(a.Ours, Bundle.IsCalled)
	}
	return a
}

// findOurs sets Ours, Others and Problem.
func (a *Assessment) findOurs(covers func(host string) bool) {
	chosen, err := a.Chosen()
	a.Problem = err

	isCovered := func(b Bundle) bool { return b.Host == "" || covers(b.Host) }
	if a.Spec.entries != nil || a.Spec.allEntries {
		a.Ours = chosen
		_, a.uncovered = partition(chosen, isCovered)
	} else {
		a.Ours, a.Others = partition(chosen, isCovered)
	}
	if len(a.Ours) == 0 && len(a.Others) > 0 {
		a.Problem = a.notCovered()
	}

	var refused []Bundle
	a.Ours, refused = partition(a.Ours, func(b Bundle) bool { return b.notABundle == nil })
	if len(refused) > 0 {
		a.Problem = cmp.Or(a.Problem, refused[0].notABundle)
	}
}

func (a *Assessment) notCovered() error {
	var hosts []string
	for _, b := range a.Others {
		if !slices.Contains(hosts, b.Host) {
			hosts = append(hosts, b.Host)
		}
	}
	cure := "add that name to the certificate"
	switch {
	case a.Spec.IsSelected():
		cure += ", or narrow the selector"
	case a.Spec.kind.hasEntries():
		cure += ", or choose entries with Target.Entries"
	}
	return fmt.Errorf("%w, which call %s: %s", errNotCovered, strings.Join(hosts, ", "), cure)
}

// Chosen returns the bundles that the target means, whatever their hosts: the
// entries that it names, or else all. The error says what the target asked for in
// vain, and there may be bundles beside it.
func (o *Object) Chosen() ([]Bundle, error) {
	if o.Unusable != nil {
		return nil, o.Unusable
	}
	if o.Spec.entries == nil {
		return o.Bundles, nil
	}
	var chosen []Bundle
	var missing []string
	for _, name := range o.Spec.entries {
		if i := slices.IndexFunc(o.Bundles, func(b Bundle) bool { return b.Name == name }); i >= 0 {
			chosen = append(chosen, o.Bundles[i])
		} else {
			missing = append(missing, name)
		}
	}
	if missing != nil {
		return chosen, fmt.Errorf("it has no webhook entry named %s", strings.Join(missing, " or "))
	}
	return chosen, nil
}

// HasSay says whether anything waits for the object. A required object that
// cannot be read may have callers, and so may any that has not been read yet.
func (a *Assessment) HasSay() bool {
	if a.ReadErr != nil {
		return !a.Spec.Optional() || errors.Is(a.ReadErr, ErrUnread)
	}
	return len(a.Callers) > 0
}

// IsStuck says whether the object cannot be read, or cannot be written.
func (a *Assessment) IsStuck() bool { return a.ReadErr != nil || a.WriteErr != nil }

// Describe names the object in a message, along with those of its bundles if it has several.
func (o *Object) Describe(bundleNames ...string) string {
	switch {
	case len(bundleNames) == 0 || bundleNames[0] == "":
		return o.Spec.String()
	case len(bundleNames) == 1:
		return fmt.Sprintf("%s (entry %s)", o.Spec, trust.Quote(bundleNames[0]))
	default:
		return fmt.Sprintf("%s (entries %s)", o.Spec, trust.List(bundleNames, trust.Quote))
	}
}

// EntryName is the subject of a condition about one bundle.
func (o *Object) EntryName(b *Bundle) string {
	if b.Name == "" {
		return o.Spec.String()
	}
	return fmt.Sprintf("entry %s of %s", trust.Quote(b.Name), o.Spec)
}

// partition splits bundles by a test. It copies nothing if all pass, which is
// the usual case, and is met for each object at each step.
func partition(bundles []Bundle, passes func(Bundle) bool) (passed, failed []Bundle) {
	if !slices.ContainsFunc(bundles, func(b Bundle) bool { return !passes(b) }) {
		return bundles, nil
	}
	for _, b := range bundles {
		if passes(b) {
			passed = append(passed, b)
		} else {
			failed = append(failed, b)
		}
	}
	return passed, failed
}
