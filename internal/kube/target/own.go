package target

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Own are this server's own webhooks among its targets. The API server calls only
// pods that are ready, so the first readiness must not wait for a target that
// waits for one of these.
type Own struct {
	// converted has the names of the CRDs that we convert.
	converted map[string]bool
	// admitting are our webhook entries that fail closed.
	admitting []Slot
}

// OwnWebhooks finds the webhooks in members that call a covered host.
func OwnWebhooks(members []Member, covered func(host string) bool) Own {
	own := Own{converted: map[string]bool{}}
	for _, m := range members {
		if m.Object == nil {
			continue
		}
		for _, slot := range m.Object.Slots {
			switch {
			case m.Spec.kind == CRD && covered(slot.Host):
				own.converted[m.Spec.name] = true
			case slot.webhook != nil && !slot.FailOpen && len(slot.webhook.Rules) > 0 && covered(slot.Host):
				own.admitting = append(own.admitting, slot)
			}
		}
	}
	return own
}

// WhyDeferred says why readiness does not wait for m, or is empty if it does.
// intercepting is the entry of ours that a write to m must pass, if any.
func (own Own) WhyDeferred(m Member, intercepting string) string {
	switch {
	case intercepting != "":
		return fmt.Sprintf("writes to %s wait for our own webhook %s, so readiness does not wait for them: "+
			"if this lasts, exclude that object with objectSelector or matchConditions", m.Spec, intercepting)
	case own.Converting(m):
		return fmt.Sprintf("%s cannot be read, which may take our own conversion webhook, so readiness does not wait for it: "+
			"if this lasts, give Field the resource's storage version", m.Spec)
	default:
		return ""
	}
}

// Converting says whether m could not be read, and its resource is one that we
// convert. A conversion that fails shows as a 500, as a 429 from a watch cache
// that cannot fill, or as no answer at all.
func (own Own) Converting(m Member) bool {
	if m.ReadErr == nil || errors.Is(m.ReadErr, ErrUnread) || errors.Is(m.ReadErr, ErrWrongScope) {
		return false
	}
	var status apierrors.APIStatus
	isRefusal := errors.As(m.ReadErr, &status) && status.Status().Code < http.StatusInternalServerError && !apierrors.IsTooManyRequests(m.ReadErr)
	return !isRefusal && own.converted[m.Spec.resource.GroupResource().String()]
}

// Intercepting returns the name of an entry of ours that an update of m must
// pass, or "". Where that depends on what we cannot evaluate, it says so only while
// m trusts no CA, since nothing is lost by not waiting for it then.
func (own Own) Intercepting(m Member) string {
	if m.Object == nil || m.Spec.resource.Group == ValidatingWebhook.Resource().Group {
		return "" // No webhook is called for those.
	}
	isEmpty := !slices.ContainsFunc(m.Object.Slots, func(slot Slot) bool { return len(slot.Trusted) > 0 })
	for _, slot := range own.admitting {
		if may, certain := slot.interceptsUpdate(Of(m)); may && (certain || isEmpty) {
			return slot.Name
		}
	}
	return ""
}
