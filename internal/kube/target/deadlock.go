package target

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ownWebhooks are the webhooks among the targets that call this server.
//
// The API server calls only pods that are ready. If reading or writing a target
// takes one of these webhooks, then a pod that waited for that target would never
// become ready. So the order of an install is: the webhook's own bundle, which no
// webhook can intercept, then readiness, and then that target.
type ownWebhooks struct {
	// converted has the names of the CRDs that the server converts.
	converted map[string]bool
	// admitting are its admission webhooks that fail closed.
	admitting []*Bundle
}

func findOwnWebhooks(objects []*Object, covers func(host string) bool) ownWebhooks {
	own := ownWebhooks{converted: map[string]bool{}}
	for _, o := range objects {
		for i := range o.Bundles {
			b := &o.Bundles[i]
			if b.Host == "" || !b.IsCalled() || !covers(b.Host) {
				continue
			}
			if o.Spec.kind == CRD {
				own.converted[o.Spec.name] = true
			} else if b.webhook != nil && !b.FailOpen {
				own.admitting = append(own.admitting, b)
			}
		}
	}
	return own
}

// whyDeferred returns the text of [Assessment.Deferred].
func (own ownWebhooks) whyDeferred(a *Assessment, server Server) string {
	// A provider that writes learns of an interception from the write's error.
	// Of somebody else's write, only the webhooks' rules can tell.
	var webhook string
	if server.WriteErr != nil {
		webhook = own.failedWrite(a.WriteErr)
	} else {
		webhook = own.intercepting(a.Object)
	}
	switch {
	case webhook != "":
		return fmt.Sprintf("writes to %s wait for our own webhook %s, so readiness does not wait for them: "+
			"if this lasts, exclude that object with objectSelector or matchConditions", a.Spec, webhook)
	case own.failedRead(a.Object):
		return fmt.Sprintf("%s cannot be read, which may take our own conversion webhook, so readiness does not wait for it: "+
			"if this lasts, give Field the resource's storage version", a.Spec)
	default:
		return ""
	}
}

// failedWrite names the webhook that the API server could not call to admit a
// write. It returns "" if err is nil or has another cause.
func (own ownWebhooks) failedWrite(err error) string {
	if err == nil || !apierrors.IsInternalError(err) {
		return ""
	}
	for _, b := range own.admitting {
		if strings.Contains(err.Error(), fmt.Sprintf("failed calling webhook %q", b.Name)) {
			return b.Name
		}
	}
	return ""
}

// failedRead says whether o may be unreadable because a conversion failed. That
// shows as a 500, as a 429 from a watch cache that cannot fill, or as no answer.
func (own ownWebhooks) failedRead(o *Object) bool {
	if o.ReadErr == nil || errors.Is(o.ReadErr, ErrUnread) || errors.Is(o.ReadErr, ErrWrongScope) {
		return false
	}
	var status apierrors.APIStatus
	if errors.As(o.ReadErr, &status) {
		if code := status.Status().Code; code < http.StatusInternalServerError && code != http.StatusTooManyRequests {
			return false
		}
	}
	return own.converted[o.Spec.resource.GroupResource().String()]
}

// intercepting names a webhook that an update of o must pass, or returns "".
// Where that depends on what we cannot evaluate, it names one only while o trusts
// no CA, since nothing is lost by not waiting for o then.
func (own ownWebhooks) intercepting(o *Object) string {
	if !o.Exists || o.Spec.resource.Group == admissionv1.GroupName {
		return "" // The API server calls no webhook for that group.
	}
	trustsAny := slices.ContainsFunc(o.Bundles, func(b Bundle) bool { return len(b.Trusted) > 0 })
	for _, b := range own.admitting {
		may, certain := b.interceptsUpdate(o)
		if may && (certain || !trustsAny) {
			return b.Name
		}
	}
	return ""
}
