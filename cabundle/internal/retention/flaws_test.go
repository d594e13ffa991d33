package retention_test

import (
	"crypto/x509"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
)

type decider func(*target.Assessment) retention.Plan

// A flaw breaks the rule on purpose, by falsifying what goes in or what comes out.
type flaw struct {
	source func(*pod, choice.Outcome) choice.Outcome
	decide func(*pod, *target.Assessment, retention.Clock, decider) retention.Plan
	// ignoresMarks lets Guard's choice turn to a CA that is about to go.
	ignoresMarks bool
}

var (
	// needsOnlyItsSource forgets what it serves.
	needsOnlyItsSource = flaw{source: func(p *pod, s choice.Outcome) choice.Outcome {
		if len(s.CAs) > 0 {
			s.Chains = certs().leaves[p.server]["a!"].chains()
			s.Served, s.ServedCAs = s.Chains, nil
		}
		return s
	}}
	neverObjects = withoutObjections(func(*pod) bool { return true })
	// yieldsWhileATargetIsMissing takes a missing target for a refusal of its own CA.
	yieldsWhileATargetIsMissing = withoutObjections(func(p *pod) bool { return p.view[webhooks] == nil })

	// takesTheNamelessLedger has the shop treat the worker's ledger as its own.
	takesTheNamelessLedger = flaw{decide: func(p *pod, o *target.Assessment, _ retention.Clock, decide decider) retention.Plan {
		stored := must(record.Parse(o.Annotations[record.Annotation]))
		i := slices.IndexFunc(stored.Ledgers, func(l record.Server) bool { return l.Host == "spiffe://test/worker" })
		if i < 0 || p.server != shop {
			return decide(o)
		}
		name := stored.Ledgers[i].Host
		stored.Ledgers[i].Host = hosts[shop]
		o.Annotations[record.Annotation] = stored.String()
		plan := decide(o)
		stored = must(record.Parse(plan.Annotation))
		stored.Ledgers[i].Host = name
		plan.Annotation = stored.String()
		return plan
	}}

	// trustsTheStamp measures Overlap from the marker's clock to its own.
	trustsTheStamp = flaw{decide: func(_ *pod, o *target.Assessment, clock retention.Clock, decide decider) retention.Plan {
		plan := decide(o)
		for _, ca := range plan.PendingRemoval {
			if !slices.Contains(plan.Keep, ca) && !slices.ContainsFunc(entriesOf(o.Annotations[record.Annotation], ca), func(entry record.CA) bool {
				return !entry.IsDropped() || clock.Wall.Sub(entry.Dropped) < overlap
			}) {
				plan.Remove = append(plan.Remove, ca)
			}
		}
		return plan
	}}

	neverDrops = flaw{source: func(_ *pod, s choice.Outcome) choice.Outcome {
		s.Accepted = false
		return s
	}}

	saysNothing = flaw{decide: func(_ *pod, o *target.Assessment, _ retention.Clock, decide decider) retention.Plan {
		plan := decide(o)
		plan.KeptHere, plan.KeptElsewhere = nil, nil
		return plan
	}}
)

// withoutObjections discards the record of a plan that clears the mark on a CA in the bundle.
func withoutObjections(when func(*pod) bool) flaw {
	return flaw{decide: func(p *pod, o *target.Assessment, _ retention.Clock, decide decider) retention.Plan {
		plan := decide(o)
		if when(p) && !plan.Adds && slices.ContainsFunc(plan.PendingRemoval, func(ca *x509.Certificate) bool { return slices.Contains(plan.Keep, ca) }) {
			plan.Annotation = o.Annotations[record.Annotation]
		}
		return plan
	}}
}

func entriesOf(annotation string, ca *x509.Certificate) (entries []record.CA) {
	for _, l := range must(record.Parse(annotation)).Ledgers {
		for _, entry := range l.CAs {
			if entry.SHA256 == trust.Fingerprint(ca) {
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

func TestSimulationFindsEachFlawAtRandom(t *testing.T) {
	for name, c := range map[string]struct {
		flaw flaw
		want string
	}{
		"it needs only its source's CAs":        {needsOnlyItsSource, outage},
		"it never objects":                      {neverObjects, outage},
		"it yields while a target is missing":   {yieldsWhileATargetIsMissing, outage},
		"it takes the nameless server's ledger": {takesTheNamelessLedger, endless},
		"it trusts the stamp of a mark":         {trustsTheStamp, outage},
		"it turns to a marked CA":               {flaw{ignoresMarks: true}, outage},
		"it never drops":                        {neverDrops, litter},
		"it says nothing":                       {saysNothing, silence},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(2000) {
				if v := simulate(seed, c.flaw).violation; v != nil && v.kind == c.want {
					t.Logf("seed %d: %s", seed, v.detail)
					return
				}
			}
			t.Errorf("no schedule shows that %s", c.want)
		})
	}
}

// In all but one of these, an election took a CA from a replica that used it.
func TestSimulationOfKnownCases(t *testing.T) {
	of := func(caLetters, leafName string) *version { return versionOf(shop, caLetters, leafName) }
	pair := func(w *world) (*pod, *pod) {
		defer w.run(overlap / 4)
		return w.start(shop, of("a", "a")), w.start(shop, of("a", "a"))
	}
	for name, c := range map[string]struct {
		script func(*world)
		flaw   flaw
		want   string
	}{
		"a renewal is held back, and a new pod has a third CA": {func(w *world) {
			first, second := pair(w)
			w.stop(second)
			w.mount(first, of("b", "b!"))
			w.run(overlap + maxStep)
			w.start(shop, of("c", "c"))
		}, needsOnlyItsSource, outage},
		"the CA changes long before the leaf": {func(w *world) {
			first, second := pair(w)
			w.mount(first, of("b", "a"))
			w.mount(second, of("b", "a"))
			w.run(2 * overlap)
			w.mount(first, of("b", "b"))
		}, needsOnlyItsSource, outage},
		"a held-back renewal is mended later": {func(w *world) {
			first, second := pair(w)
			w.mount(first, of("b", "b!"))
			w.mount(second, of("b", "b!"))
			w.run(2 * overlap)
			w.mount(first, of("b", "b"))
		}, neverObjects, outage},
		"a server has only a URI": {func(w *world) {
			w.start(worker, versionOf(worker, "c", "c"))
			pair(w)
			w.checkConvergence()
		}, takesTheNamelessLedger, endless},
		"a required target is missing": {func(w *world) {
			_, current := pair(w)
			w.overwrite(webhooks, nil)
			w.mount(current, of("b", "b"))
		}, yieldsWhileATargetIsMissing, outage},
		"a pod that is cut off gets a CA that another server has dropped": {func(w *world) {
			other, cutOff := w.start(worker, versionOf(worker, "d", "d")), w.start(billing, versionOf(billing, "a", "a"))
			w.targets, w.stored[webhooks] = []int{configMap}, nil
			w.run(overlap / 4)
			w.mount(other, versionOf(worker, "c", "c"))
			w.run(overlap - settle)
			w.mount(cutOff, versionOf(billing, "d", "d"))
			for end := w.now + overlap/4; w.now < end; w.now += maxStep {
				w.think(cutOff)
				w.contact(other)
			}
		}, flaw{ignoresMarks: true}, outage},
		"a rollout stalls, and is undone": {func(w *world) {
			pair(w)
			undone := w.start(shop, of("b", "b"))
			w.checkDisputes()
			w.stop(undone)
			w.checkConvergence()
		}, neverObjects, outage},
	} {
		t.Run(name, func(t *testing.T) {
			play := func(f flaw) *world {
				w := newWorld(f, webhooks, configMap)
				c.script(w)
				w.run(4 * overlap)
				return w
			}
			if w := play(flaw{}); w.violation != nil {
				t.Error(w.report())
			}
			found := play(c.flaw).violation
			require.NotNil(t, found, "the flaw went unnoticed")
			assert.Equal(t, c.want, found.kind, found.detail)
		})
	}
}
