package cabundle

import (
	"crypto/x509"
	"slices"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
)

// An object is one that the injector follows, with its latest plan.
type object struct {
	name string
	member
	memory retention.Memory
	plan   retention.Plan
	// write is nil if the object is as planned.
	write *inject.Write
	// pass is the last in which it existed.
	pass int
}

// update returns the object of m, with a plan that is up to date.
func (in *injector) update(m target.Member) *object {
	name := m.Spec.String()
	o := in.objects[name]
	if o == nil {
		o = &object{name: name}
		in.objects[name] = o
	}
	if o.pass = in.passes; o.Object == m.Object && !in.replica.IsDue(&o.memory) {
		return o
	}
	o.member = newMember(m, in.clients.hosts.covers)
	o.plan, o.write = in.replica.Decide(o.view(), &o.memory), nil

	patch := target.Patch{
		Changes: inject.Merge(o.ours, o.plan.Keep, func(ca *x509.Certificate) bool { return slices.ContainsFunc(o.plan.Remove, ca.Equal) }),
		// Even unchanged, the record is a condition of the write.
		Annotations: map[string]string{record.Annotation: o.plan.Annotation},
	}
	if patch.Alters(m.Object) {
		write := inject.PatchWrite(in.client, m, patch, func() {
			if len(patch.Changes) > 0 {
				in.log.Info("Updated the injected CAs", "target", name, "bundlesChanged", len(patch.Changes))
			}
		})
		write.Routine = !o.plan.Adds // Marks, objections and removals are no sign of a fight.
		o.write = &write
	}
	return o
}

// view returns o as package retention sees it.
func (o *object) view() retention.Object {
	stored, has := o.Object.Annotations[record.Annotation]
	v := retention.Object{Name: o.name, Annotation: stored, Room: apivalidation.TotalAnnotationSizeLimitB - o.Object.AnnotationBytes + len(stored)}
	if !has {
		v.Room -= len(record.Annotation)
	}
	for _, slot := range o.ours {
		v.Slots = append(v.Slots, retention.Slot{Name: slot.Name, Host: slot.Host, CAs: slot.Recovered})
	}
	for _, slot := range o.Object.Slots {
		if !slices.ContainsFunc(o.ours, func(ours target.Slot) bool { return ours.Name == slot.Name }) {
			v.OtherEntries = append(v.OtherEntries, slot.Name)
		}
	}
	return v
}
