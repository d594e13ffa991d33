package rotation

import (
	"crypto/x509"
	"iter"
	"slices"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/issue"
)

// targets are the targets' objects, with what each means to this server.
type targets struct {
	all target.Assessments
	// cas are all that any object holds, in our bundles or in others.
	cas []*x509.Certificate
	// covers says whether a host is this server's.
	covers func(host string) bool
}

func assessTargets(objects []*target.Object, views []TargetView, hosts []string) targets {
	writeErrs := map[*target.Object]error{}
	var cas [][]*x509.Certificate
	for _, view := range views {
		if view.WriteErr != nil {
			writeErrs[view.Object] = view.WriteErr
		}
		for _, bundle := range view.Object.Bundles {
			cas = append(cas, bundle.Recovered)
		}
	}
	server := target.Server{
		Covers:   issue.Covering(hosts),
		WriteErr: func(o *target.Object) error { return writeErrs[o] },
	}
	return targets{all: target.Assess(objects, server), cas: trust.Union(cas...), covers: server.Covers}
}

// anyWithSay says whether is holds of an object that can call us, and so is waited for.
func (ts targets) anyWithSay(is func(*target.Assessment) bool) bool {
	for i := range ts.all {
		if t := &ts.all[i]; t.HasSay() && is(t) {
			return true
		}
	}
	return false
}

// anyUnread says whether some object may hold CAs that we cannot see.
func (ts targets) anyUnread() bool {
	return slices.ContainsFunc(ts.all, func(t target.Assessment) bool { return t.ReadErr != nil })
}

// allHold says whether every object with a say is known to trust ca.
func (ts targets) allHold(ca *x509.Certificate) bool {
	return !ts.anyWithSay(func(t *target.Assessment) bool { return !holds(t, ca) })
}

// ourBundles yields each bundle that is ours to write, with its object.
func (ts targets) ourBundles() iter.Seq2[*target.Assessment, target.Bundle] {
	return func(yield func(*target.Assessment, target.Bundle) bool) {
		for i := range ts.all {
			for _, bundle := range ts.all[i].Ours {
				if !yield(&ts.all[i], bundle) {
					return
				}
			}
		}
	}
}

// anyBundle says whether the CAs of some bundle of ours pass a test.
func (ts targets) anyBundle(pass func(cas []*x509.Certificate) bool) bool {
	for _, bundle := range ts.ourBundles() {
		if pass(bundle.Recovered) {
			return true
		}
	}
	return false
}

// isShared says whether other servers may rely on a bundle: it names no host, or none of ours.
func (ts targets) isShared(bundle target.Bundle) bool {
	return bundle.Host == "" || !ts.covers(bundle.Host)
}

func hasCallers(t *target.Assessment) bool { return len(t.Callers) > 0 }

func isUnread(t *target.Assessment) bool { return t.ReadErr != nil }

// holds says whether t has callers, and all of them trust ca.
func holds(t *target.Assessment, ca *x509.Certificate) bool {
	lacksIt := func(bundle target.Bundle) bool { return !trust.Contains(bundle.Trusted, ca) }
	return hasCallers(t) && !slices.ContainsFunc(t.Callers, lacksIt)
}
