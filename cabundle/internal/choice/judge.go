package choice

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

var (
	errJustAccepted = errors.New("the targets have only just accepted the certificate")
	errDropped      = errors.New("its CA is marked for removal, until Inject has objected")
	errUnfilled     = errors.New("a job that fills the bundle only after the pods are ready waits for ever: " +
		"set Inject, make that target Optional, or run the job without waiting for the pods")
)

// A judgement is what the targets make of the certificates that were chosen.
type judgement struct {
	verdicts []provider.Verdict
	// obstacles stand in the way of readiness.
	obstacles []error
	// refused is set if an entry of a required target refuses.
	refused bool
	// unfilled is set if one of the obstacles is a bundle that some other tool has yet to fill.
	unfilled bool
}

func isUnfilled(e entry) bool { return len(e.Bundle.CAs()) == 0 }

func (r *round) judge(picks []pick) (j judgement) {
	ranked := slices.SortedStableFunc(slices.Values(picks), func(a, b pick) int {
		return cmp.Or(a.cert.Priority.Preference-b.cert.Priority.Preference, a.cert.Priority.Order-b.cert.Priority.Order)
	})
	entries := r.entries
	for i := range r.Targets {
		t := &r.Targets[i]
		own := entries[:len(t.Entries)]
		var faults []error
		if len(ranked) > 0 {
			faults = r.refusals(t, own, ranked)
		}
		entries, j.refused = entries[len(t.Entries):], j.refused || len(faults) > 0 && !t.Optional
		if t.Err != nil {
			faults = append(faults, t.Err)
		}
		j.verdicts = append(j.verdicts, provider.Verdict{Target: t.Name, Optional: t.Optional, Accepts: len(ranked) > 0 && len(faults) == 0})
		switch {
		case t.Optional || len(faults) == 0:
		case t.Deferred != "":
			r.Warn(provider.ReasonWebhookInterceptsTarget, t.Name, t.Deferred)
		default:
			j.obstacles = append(j.obstacles, faults...)
			j.unfilled = j.unfilled || !t.Injected && r.Problem == nil && slices.ContainsFunc(own, isUnfilled)
		}
	}
	return j
}

// refusals says which entries of t would refuse what is served for their host,
// and warns of those that Inject does not cure. Entries with one cause share a line.
func (r *round) refusals(t *Target, entries []entry, ranked []pick) (faults []error) {
	var causes []trust.Refusal
	names, lasting := map[trust.Refusal][]string{}, map[trust.Refusal]bool{}
	for _, e := range entries {
		served := &ranked[max(0, slices.IndexFunc(ranked, func(p pick) bool { return trust.Covers(p.cert.Chain[0], e.Host) }))]
		var cause *trust.Refusal
		if _, err := r.Verifier.Verify(served.cert.Chain, e.Entry, r.Now); errors.As(err, &cause) {
			if names[*cause] == nil {
				causes = append(causes, *cause)
			}
			names[*cause], lasting[*cause] = append(names[*cause], e.name), lasting[*cause] || !r.injectCures(served.cert.Chain, served.issuer, e)
		}
	}
	for _, cause := range causes {
		fault := fmt.Errorf("%s would refuse what is being served: %w", describe(t, names[cause]...), &cause)
		if faults = append(faults, fault); lasting[cause] {
			r.Warn(provider.ReasonTargetRefuses, t.Name, fault.Error())
		}
	}
	return faults
}

// holdReadiness marks next as unready until the required targets have accepted
// it for a moment. That happens once, because a bad update reaches all replicas together.
func (r *round) holdReadiness(next *engine.Result, picks []pick, j judgement) {
	if r.ready || !slices.ContainsFunc(r.Targets, func(t Target) bool { return !t.Optional }) {
		return
	}
	obstacles := slices.Concat(j.obstacles, r.lostNames(picks))
	doomed := func(p pick) bool {
		return len(p.anchors) > 0 && !slices.ContainsFunc(p.anchors, func(ca *x509.Certificate) bool { return !r.isDropped(ca) })
	}
	if slices.ContainsFunc(picks, doomed) {
		obstacles = append(obstacles, errDropped)
	}
	if len(obstacles) > 0 || len(picks) == 0 {
		r.acceptedAt = time.Time{}
	} else if r.acceptedAt.IsZero() {
		r.acceptedAt = r.Now
	}
	if r.ready = !r.acceptedAt.IsZero() && r.Passed(r.acceptedAt.Add(trust.Moment)); r.ready {
		return
	}
	waiting := errJustAccepted
	if len(obstacles) > 0 {
		waiting = engine.Join(engine.Join(obstacles...), r.Problem)
	}
	if j.unfilled {
		waiting = engine.Join(waiting, errUnfilled)
	}
	next.NotReady = engine.Join(next.NotReady, waiting)
	for i, p := range picks {
		if next.Certs[i].Priority.Unready = true; len(obstacles) == 0 {
			r.arrivals.takeAsSettled(p.anchors)
		}
	}
}

// lostNames finds the entries that trust what is served, and refuse only its
// names. A new pod cannot know whether a renewal dropped that name, and if so,
// becoming ready would replace the pods that still cover it.
func (r *round) lostNames(picks []pick) (obstacles []error) {
	for i := range r.Targets {
		t := &r.Targets[i]
		for _, e := range t.Others {
			trusts := func(p pick) bool {
				_, err := r.Verifier.Verify(p.cert.Chain, trust.Entry{Bundle: r.Verifier.Bundle(e.Bundle)}, r.Now)
				return err == nil
			}
			if slices.ContainsFunc(picks, trusts) {
				obstacles = append(obstacles, fmt.Errorf("%s trusts this server's CA, but calls %s, which the certificate does not cover: "+
					"add that name or, if it is another server's, %s", describe(t, e.Name), trust.Quote(e.Host), t.Disown))
			}
		}
	}
	return obstacles
}

func describe(t *Target, entries ...string) string {
	switch {
	case entries[0] == "":
		return t.Name
	case len(entries) == 1:
		return fmt.Sprintf("%s (entry %s)", t.Name, trust.Quote(entries[0]))
	default:
		return fmt.Sprintf("%s (entries %s)", t.Name, trust.List(entries, trust.Quote))
	}
}
