package choice

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

var (
	errPendingRemoval = errors.New("its CA is marked for removal, until Inject has cancelled that")
	errUnfilled       = errors.New("a job that fills the bundle only after the pods are ready waits for ever: " +
		"set Inject, or run the job without waiting for the pods")
)

// holdReadiness marks result as unready, unless the gate opens now.
func (s *step) holdReadiness(result *engine.Result, picks served) {
	if len(picks) == 0 {
		// The lack of a certificate keeps the pod unready, and the source says why.
		// What is wrong with the targets themselves can be told already.
		acceptsAll := func(*target.Assessment, *target.Bundle) error { return nil }
		result.NotReady = serving.Join(result.NotReady, s.targets.NotReady(acceptsAll))
		_, _ = s.gate.Update(provider.ErrNoCertificate, s.now.Sub(s.firstStep), 0)
		return
	}

	obstacle := s.obstacle(picks)
	var hold time.Duration
	if len(s.callers) > 0 {
		hold = trust.Moment
	}
	notReady, recheckIn := s.gate.Update(obstacle, s.now.Sub(s.firstStep), hold)
	if notReady == nil {
		return
	}
	result.NotReady = serving.Join(result.NotReady, notReady)
	for i := range result.Certs {
		result.Certs[i].Priority.Unready = true
	}
	if obstacle == nil {
		s.recheckAt(s.now.Add(recheckIn))
		for _, p := range picks {
			s.arrivals.countAsSettled(p.score.anchors)
		}
	}
}

// obstacle returns what stands in the way of the first readiness, or nil.
func (s *step) obstacle(picks served) error {
	obstacle := serving.Join(s.targets.NotReady(s.refusalOf(picks)), s.lostHosts(picks))
	if slices.ContainsFunc(picks, s.isAboutToLoseItsCA) {
		obstacle = serving.Join(obstacle, errPendingRemoval)
	}
	switch {
	case obstacle == nil:
		return nil
	case s.injectErr != nil:
		return serving.Join(obstacle, s.injectErr)
	case !s.injecting && slices.ContainsFunc(s.callers, isUnfilled):
		return serving.Join(obstacle, errUnfilled)
	default:
		return obstacle
	}
}

func (s *step) isAboutToLoseItsCA(p pick) bool {
	return len(p.score.anchors) > 0 && len(trust.Without(p.score.anchors, s.pendingRemoval)) == 0
}

// isUnfilled is true of a bundle that readiness waits for, and that has no CA at all.
func isUnfilled(c caller) bool { return len(c.bundle.Trusted) == 0 && c.object.Deferred == "" }

// lostHosts reports the entries that trust what is served, and refuse only its
// names. A new pod cannot know whether a renewal dropped such a name. If one did,
// becoming ready would replace the pods that still cover it.
func (s *step) lostHosts(picks served) error {
	var lost []error
	for i := range s.targets {
		object := &s.targets[i]
		for _, b := range object.Others {
			anyHost := trust.Entry{Bundle: s.Verifier.Bundle(b.Data)}
			isTrusted := func(p pick) bool { return s.verifies(p.cert.Chain, anyHost) }
			if b.IsCalled() && slices.ContainsFunc(picks, isTrusted) {
				lost = append(lost, fmt.Errorf("%s trusts this server's CA, but calls %s, which the certificate does not cover: "+
					"add that name or, if it is another server's, %s", object.Describe(b.Name), trust.Quote(b.Host), howToLeaveOut(object)))
			}
		}
	}
	return serving.Join(lost...)
}

// howToLeaveOut tells a user how to say that an entry is another server's.
func howToLeaveOut(object *target.Assessment) string {
	switch {
	case len(object.Ours) > 0:
		return "list this server's entries with Target.Entries"
	case object.Spec.IsSelected():
		return "narrow the selector"
	default:
		return "leave it out of the targets"
	}
}
