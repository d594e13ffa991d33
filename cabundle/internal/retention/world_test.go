package retention_test

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/kube/target"
)

const (
	settle  = 45 * time.Second
	overlap = 16 * time.Minute
	// maxStep is the longest that time advances at once.
	maxStep = 30 * time.Second
	room    = 256 << 10
)

// The objects. Each server has the ConfigMap, whose one bundle they share.
const (
	webhooks = iota
	crd
	configMap
	objects
)

// everyone owns a bundle that names no host.
const everyone = -1

var (
	objectNames = [objects]string{"webhooks", "crd", "configmap"}
	specs       = [objects]target.Spec{
		parsedSpec(target.Named(target.ValidatingWebhook, "shop")),
		parsedSpec(target.Named(target.CRD, "orders.shop.test")),
		parsedSpec(target.ConfigMapKey("test", "trust", "ca.crt")),
	}
	entriesOfServer = [servers][]string{shop: {"first", "third"}, billing: {"second"}}
	// owners has the server of each bundle of each object.
	owners = [objects][]int{webhooks: {shop, billing, shop}, crd: {shop}, configMap: {everyone}}
)

func isFor(server, object, slot int) bool {
	return owners[object][slot] == server || owners[object][slot] == everyone
}

func isTarget(server, object int) bool {
	return object == configMap || slices.Contains(owners[object], server)
}

func entryName(slot int) string { return [...]string{"first", "second", "third"}[slot] }

// A revision is one version of an object, and never changes. It is nil for a missing one.
type revision struct {
	bundles    []bundle
	annotation string
}

// A world is an API server, and the pods that use it.
type world struct {
	flaw flaw
	now  time.Duration
	// stored is what the API server has.
	stored [objects]*revision
	pods   []*pod
	// targets are the objects that are in use.
	targets []int
	oracle
	trace []func() string
}

// A pod is a replica of Guard with Inject.
type pod struct {
	id, server int
	source     *version
	startedAt  time.Duration
	// skew is how wrong its wall clock is.
	skew time.Duration

	view     [objects]*revision
	watching bool
	guard    *guard
	replica  *retention.Replica
	planned  [objects]planned
	dropped  []*x509.Certificate
	// sent are its writes that are on their way.
	sent [objects]*write

	absence absence
	witness
}

type planned struct {
	base   *revision
	memory retention.Memory
	plan   retention.Plan
	// next is nil if no write is needed.
	next *revision
}

type write struct{ base, next *revision }

func newWorld(f flaw, targets ...int) *world {
	w := &world{flaw: f, targets: targets}
	for _, object := range targets {
		w.stored[object] = emptyObject(object)
	}
	return w
}

func emptyObject(object int) *revision {
	return &revision{bundles: make([]bundle, len(owners[object]))}
}

// note keeps a line for the report of a failure, and formats it only then.
func (w *world) note(format string, args ...fmt.Stringer) {
	now := w.now
	w.trace = append(w.trace, func() string {
		values := []any{now}
		for _, arg := range args {
			values = append(values, arg)
		}
		return fmt.Sprintf("%9s "+format, values...)
	})
}

func (w *world) start(server int, source *version) *pod {
	w.started++
	p := &pod{id: w.started, server: server, source: source, startedAt: w.now, guard: newGuard(), replica: retention.NewReplica(overlap)}
	p.view, p.watching, p.lastContact = w.stored, true, w.now
	w.pods = append(w.pods, p)
	w.note("%s starts with %s", p, source)
	return p
}

func (w *world) stop(p *pod) {
	w.pods = slices.DeleteFunc(w.pods, func(other *pod) bool { return other == p })
	w.note("%s stops", p)
}

func (w *world) mount(p *pod, source *version) {
	p.source = source
	w.note("%s gets %s", p, source)
}

// overwrite is a write by somebody else.
func (w *world) overwrite(object int, next *revision) {
	w.stored[object], w.damaged = next, true
	w.note("somebody sets %s to %s", text(objectNames[object]), next)
}

// think runs Guard's choice and the rule on what the pod has seen.
func (w *world) think(p *pod) {
	uptime := w.now - p.startedAt
	clock := retention.Clock{Uptime: uptime, Wall: epoch.Add(w.now + p.skew)}
	for again := true; again; {
		dropped := p.dropped
		if w.flaw.ignoresMarks {
			dropped = nil
		}
		source := p.guard.step(p, w.targets, dropped, epoch.Add(uptime))
		w.observeChoice(p)
		if w.flaw.source != nil {
			source = w.flaw.source(p, source)
		}
		p.replica.Observe(source, p.watching, clock)
		again = false
		for _, object := range w.targets {
			again = w.plan(p, object, clock) || again
		}
		if again {
			p.dropped = nil
			for _, planned := range p.planned {
				p.dropped = append(p.dropped, planned.plan.PendingRemoval...)
			}
		}
	}
}

// plan says whether it had anything to do.
func (w *world) plan(p *pod, object int, clock retention.Clock) bool {
	last, base := &p.planned[object], p.view[object]
	if base == nil || !isTarget(p.server, object) {
		had := last.base != nil
		*last = planned{}
		return had
	}
	if base == last.base && !p.replica.IsDue(&last.memory) {
		return false
	}
	o := target.AssessObject(base.readBy(p.server, object), target.Server{Covers: func(host string) bool { return host == hosts[p.server] }})
	decide := func(o *target.Assessment) retention.Plan { return p.replica.Decide(o, &last.memory) }
	if last.base = base; w.flaw.decide != nil {
		last.plan = w.flaw.decide(p, &o, clock, decide)
	} else {
		last.plan = decide(&o)
	}

	next, differs := &revision{slices.Clone(base.bundles), last.plan.Annotation}, last.plan.Annotation != base.annotation
	for slot, bundle := range base.bundles {
		merged := slices.DeleteFunc(slices.Clone(bundle.CAs()), func(ca *x509.Certificate) bool { return slices.Contains(last.plan.Remove, ca) })
		for _, ca := range last.plan.Keep {
			if !slices.Contains(merged, ca) {
				merged = append(merged, ca)
			}
		}
		if isFor(p.server, object, slot) && !slices.Equal(merged, bundle.CAs()) {
			next.bundles[slot], differs = bundleOf(merged), true
		}
	}
	if last.next = nil; differs {
		last.next = next
	}
	return true
}

func (w *world) send(p *pod, object int) {
	if planned := p.planned[object]; planned.next != nil && p.sent[object] == nil {
		p.sent[object] = &write{planned.base, planned.next}
	}
}

// land applies a write that is on its way, unless the object has changed.
func (w *world) land(p *pod, object int) {
	sent := p.sent[object]
	switch p.sent[object] = nil; {
	case sent == nil:
	case sent.base != w.stored[object]:
		w.conflicts++
	default:
		w.stored[object] = sent.next
		w.note("%s sets %s to %s", p, text(objectNames[object]), sent.next)
		w.checkWrite(p, object, sent)
	}
}

// contact is what it means to reach the API server: the pod reads every object,
// and makes the writes that it then wants.
func (w *world) contact(p *pod) {
	p.watching = true
	for range 10 {
		for _, object := range w.targets {
			w.land(p, object)
		}
		p.view = w.stored
		w.think(p)
		for _, object := range w.targets {
			w.send(p, object)
		}
		if p.sent == [objects]*write{} {
			w.observeContact(p)
			return
		}
	}
	w.fail(endless, "%s undoes its own writes", p)
}

// run lets time pass with no fault.
func (w *world) run(d time.Duration) {
	for end := w.now + d; w.now < end && w.violation == nil; w.now += maxStep {
		for _, p := range w.pods {
			w.contact(p)
		}
		w.checkHandshakes()
	}
}

type text string

func (t text) String() string { return string(t) }

func (p *pod) String() string { return fmt.Sprintf("pod %d of server %d", p.id, p.server) }

func (v *version) String() string {
	return fmt.Sprintf("CAs %q and leaf %q", namesOf(v.cas), v.leaf.name)
}

func (r *revision) String() string {
	if r == nil {
		return "nothing"
	}
	var bundles []string
	for _, bundle := range r.bundles {
		bundles = append(bundles, namesOf(bundle.CAs()))
	}
	return fmt.Sprintf("%q %s", bundles, describeRecord(r.annotation))
}
