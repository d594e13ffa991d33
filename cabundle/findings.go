package cabundle

import (
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/cabundle/internal/retention"
	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

var errNoCA = errors.New("there is no CA to inject: the source has none (no ca.crt), and its certificate is not self-signed: " +
	"add the CA to the source, or turn Inject off")

// A status is what the injector tells Guard.
type status struct {
	conditions []provider.Condition
	// dropped are the CAs that another replica may be about to remove.
	dropped []*x509.Certificate
	// blocked has, by object, the webhook of this server that must admit its write.
	blocked map[string]string
}

func (s status) equal(other status) bool {
	return maps.Equal(s.blocked, other.blocked) && slices.EqualFunc(s.dropped, other.dropped, (*x509.Certificate).Equal) &&
		slices.EqualFunc(s.conditions, other.conditions, func(a, b provider.Condition) bool {
			return a.Reason == b.Reason && a.Subject == b.Subject && a.Message == b.Message
		})
}

// findings are what one pass of the injector came across.
type findings struct {
	denials []inject.Denial
	lacksCA bool
	objects []*object
	failed  []failedWrite
	// A CA is reported once, however many objects have it.
	dropped, overdue, keptHere, keptElsewhere []*x509.Certificate
}

type failedWrite struct {
	object string
	err    error
}

// add takes an object, and why the writes to it fail, if they do.
func (f *findings) add(o *object, err error) {
	f.objects = append(f.objects, o)
	f.keptHere, f.keptElsewhere = appendNew(f.keptHere, o.plan.KeptHere), appendNew(f.keptElsewhere, o.plan.KeptElsewhere)
	switch {
	case err != nil:
		// Guard must not wait for an objection that cannot be made.
		f.failed = append(f.failed, failedWrite{o.name, err})
	case !o.Spec.Optional():
		f.dropped = appendNew(f.dropped, o.plan.Dropped)
	}
}

func appendNew(cas, more []*x509.Certificate) []*x509.Certificate {
	for _, ca := range more {
		if !slices.ContainsFunc(cas, ca.Equal) {
			cas = append(cas, ca)
		}
	}
	return cas
}

func (f *findings) status() status {
	s := status{dropped: f.dropped, blocked: map[string]string{}}
	fail := func(reason provider.Reason, subject string, err error) {
		s.conditions = append(s.conditions, engine.Failure(reason, subject, err))
	}
	for _, denial := range f.denials {
		fail(provider.ReasonPermissionMissing, denial.Object, errors.New(denial.Message))
	}
	if f.lacksCA {
		fail(provider.ReasonNoCAToInject, engine.WholeSource, errNoCA)
	}

	var webhooks []target.Slot
	for _, o := range f.objects {
		if len(f.failed) > 0 && len(o.ours) > 0 && o.ours[0].Name != "" {
			webhooks = append(webhooks, o.ours...)
		}
		switch err := o.plan.Err; {
		case errors.Is(err, retention.ErrNoRoom):
			s.conditions = append(s.conditions, engine.Warning(provider.ReasonRecordTooLarge, o.name, o.name+": "+err.Error()))
		case err != nil:
			fail(provider.ReasonRecordTooNew, o.name, fmt.Errorf("inject into %s: %w", o.name, err))
		}
	}
	for _, write := range f.failed {
		reason := provider.ReasonTargetFailed
		if errors.Is(write.err, inject.ErrFight) {
			reason = provider.ReasonWriteFight
		}
		fail(reason, write.object, fmt.Errorf("inject into %s: %w", write.object, write.err))
		if webhook := inject.OwnWebhook(write.err, webhooks); webhook != "" {
			s.blocked[write.object] = webhook
		}
	}
	s.conditions = append(s.conditions, f.disputes()...)
	return s
}

// disputes warns of each CA that stays trusted although it was dropped. After a
// key leak, somebody has to end that.
func (f *findings) disputes() (conditions []provider.Condition) {
	warn := func(reason provider.Reason, ca *x509.Certificate, format string) {
		subject := fmt.Sprintf("CA %s (SHA-256 %.12s)", trust.Name(ca), record.Fingerprint(ca))
		conditions = append(conditions, engine.Warning(reason, subject, fmt.Sprintf(format, subject)))
	}
	for _, ca := range appendNew(slices.Clone(f.overdue), f.keptHere) {
		if slices.ContainsFunc(f.overdue, ca.Equal) {
			warn(provider.ReasonCAStillNeeded, ca, "the %s stays trusted, although the source has not had it for all of Overlap, because this "+
				"replica's certificate depends on it: give the source a certificate from its own CA that the targets accept")
		} else {
			warn(provider.ReasonCAStillNeeded, ca, "the %s was dropped, but stays trusted because this replica needs it: "+
				"if it is meant to go, update this replica's source or restart this pod")
		}
	}
	for _, ca := range f.keptElsewhere {
		warn(provider.ReasonCANeededElsewhere, ca, "the %s was dropped, but stays trusted because another replica objected: "+
			"if it is meant to go, update or restart the pod that reports "+string(provider.ReasonCAStillNeeded)+" for it")
	}
	return conditions
}
