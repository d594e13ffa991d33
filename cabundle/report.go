package cabundle

import (
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

var errNoCA = errors.New("there is no CA to inject: the source has none (no ca.crt), and its certificate is not self-signed: " +
	"add the CA to the source, or turn Inject off")

// A report collects what one pass of the injector has to tell Guard.
type report struct {
	denials []inject.Denial
	lacksCA bool
	// writeErrs is keyed by the object's name.
	writeErrs map[string]error
	// records are the conditions of records that cannot be kept.
	records []provider.Condition
	// Each of these has a CA once, however many objects hold it.
	pendingRemoval, overdue, keptHere, keptElsewhere []*x509.Certificate
}

// add takes an object with its plan, and why the writes to it fail, if they do.
func (r *report) add(object *target.Assessment, plan *retention.Plan, writeErr error) {
	name := object.Spec.String()
	r.keptHere = appendNew(r.keptHere, plan.KeptHere)
	r.keptElsewhere = appendNew(r.keptElsewhere, plan.KeptElsewhere)

	if writeErr != nil {
		if r.writeErrs == nil {
			r.writeErrs = map[string]error{}
		}
		r.writeErrs[name] = writeErr
	}
	// Guard waits for the veto of a pending removal, but not for one that cannot be written.
	if writeErr == nil && object.HasSay() {
		r.pendingRemoval = appendNew(r.pendingRemoval, plan.PendingRemoval)
	}

	if errors.Is(plan.Err, retention.ErrNoRoom) {
		r.records = append(r.records, engine.Warning(provider.ReasonRecordTooLarge, name, name+": "+plan.Err.Error()))
	} else if plan.Err != nil {
		r.records = append(r.records, engine.Failure(provider.ReasonRecordTooNew, name, fmt.Errorf("inject into %s: %w", name, plan.Err)))
	}
}

func appendNew(cas, more []*x509.Certificate) []*x509.Certificate {
	return append(cas, trust.Without(more, cas)...)
}

func (r *report) status() *choice.InjectStatus {
	var conditions []provider.Condition
	for _, denial := range r.denials {
		conditions = append(conditions, engine.Failure(provider.ReasonPermissionMissing, denial.Object, errors.New(denial.Message)))
	}
	if r.lacksCA {
		conditions = append(conditions, engine.Failure(provider.ReasonNoCAToInject, serving.WholeSource, errNoCA))
	}
	return &choice.InjectStatus{
		WriteErrs:      r.writeErrs,
		PendingRemoval: r.pendingRemoval,
		Conditions:     slices.Concat(conditions, r.records, r.keptCAs()),
	}
}

// keptCAs warns of each CA that stays trusted although it was dropped. After a key
// leak, somebody has to end that.
func (r *report) keptCAs() []provider.Condition {
	var conditions []provider.Condition
	warn := func(reason provider.Reason, cas []*x509.Certificate, predicate string) {
		for _, ca := range cas {
			subject := fmt.Sprintf("CA %s (SHA-256 %.12s)", trust.Name(ca), trust.Fingerprint(ca))
			conditions = append(conditions, engine.Warning(reason, subject, "the "+subject+" "+predicate))
		}
	}
	warn(provider.ReasonCAStillNeeded, r.overdue,
		"stays trusted, although the source has not had it for all of Overlap, because this replica's certificate depends on it: "+
			"give the source a certificate from its own CA that the targets accept")
	warn(provider.ReasonCAStillNeeded, trust.Without(r.keptHere, r.overdue),
		"was dropped, but stays trusted because this replica needs it: if it is meant to go, update this replica's source or restart this pod")
	warn(provider.ReasonCANeededElsewhere, r.keptElsewhere,
		"was dropped, but stays trusted because another replica needs it: if it is meant to go, update or restart the pod that reports "+
			string(provider.ReasonCAStillNeeded)+" for it")
	return conditions
}

func sameStatus(a, b *choice.InjectStatus) bool {
	sameErr := func(a, b error) bool { return a.Error() == b.Error() }
	sameCondition := func(a, b provider.Condition) bool {
		return a.Reason == b.Reason && a.Subject == b.Subject && a.Message == b.Message
	}
	return maps.EqualFunc(a.WriteErrs, b.WriteErrs, sameErr) &&
		trust.Equal(a.PendingRemoval, b.PendingRemoval) &&
		slices.EqualFunc(a.Conditions, b.Conditions, sameCondition)
}
