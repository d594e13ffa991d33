package inject

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/kubewatch"
)

const (
	// maxRefusalRetry bounds the back-off after a refusal that only an administrator
	// can end, and so how long a grant goes unnoticed.
	maxRefusalRetry = 20 * time.Second
	// deniedSample is how many objects of one Scope RBAC must deny in a row before the
	// rest are taken to be denied too. One would not do, since a Role may list names.
	deniedSample = 8
)

// A retryKey is the same for objects of one resource whose writes get the same answer.
type retryKey struct {
	queue string
	// code is the HTTP status, or zero if there was no answer.
	code int32
}

// A sharedRetry is one back-off for all the objects that have failed alike. Their
// failures very likely have one cause, such as a missing permission or an admission
// webhook that is down. So each retry is a trial with just one of them, and the rest
// follow as soon as a trial succeeds.
type sharedRetry struct {
	key     retryKey
	objects map[*object]bool
	delay   backoff.Delay
	dueAt   time.Time
	// trial is the object whose turn it is, or nil until dueAt.
	trial *object

	// denials counts, for each Scope, the objects that RBAC has denied since it last
	// allowed one. presumedErr is the failure of the objects that are not even tried.
	denials     map[string]int
	presumedErr error
}

// chooseTrial gives one object its turn if a retry is due. Otherwise it returns when
// one will be. It takes the object that has failed least often, so that one whose
// failure was a passing one does not wait behind those whose failure lasts.
func (r *sharedRetry) chooseTrial(now time.Time) (dueAt time.Time) {
	if r.trial != nil {
		return time.Time{}
	}
	if now.Before(r.dueAt) {
		return r.dueAt
	}
	for o := range r.objects {
		if r.trial == nil || o.failures < r.trial.failures {
			r.trial = o
		}
	}
	return time.Time{}
}

// backOff sets the time of the next trial. An outage is retried sooner than a refusal,
// because it ends without anybody's doing, and calls may fail until the write is made.
func (r *sharedRetry) backOff(err error, now time.Time) {
	isRefusal := r.key.code >= http.StatusBadRequest && r.key.code < http.StatusInternalServerError
	holdsForResource := isDenial(err) || (isRefusal && len(r.objects) > 1)
	r.delay.Max = maxRetry
	if holdsForResource {
		r.delay.Max = maxRefusalRetry
	}
	r.dueAt = now.Add(r.delay.Next())
}

// isDenial tells the authorizer's 403 from that of an admission policy, which may
// depend on what is written. Only the text differs.
func isDenial(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), `" cannot `) && strings.Contains(err.Error(), " in API group ")
}

// The methods below are called with w.mu held.

// recordFailure makes o wait with the other objects that have got the same answer.
func (w *Writer) recordFailure(o *object, write Write, err error, now time.Time) {
	key := retryKey{queue: cmp.Or(write.Queue, write.Object), code: kubewatch.StatusCode(err)}
	retry, exists := w.retries[key]
	if !exists {
		retry = &sharedRetry{key: key, objects: map[*object]bool{}, delay: backoff.Delay{First: firstRetry}, denials: map[string]int{}}
		w.retries[key] = retry
	}
	wasTrial := retry.trial == o
	if wasTrial {
		retry.trial = nil
	} else {
		w.joinSharedRetry(o, retry)
	}
	// First attempts that fail together must not each lengthen the back-off.
	if wasTrial || !exists {
		retry.backOff(err, now)
	}
	if isDenial(err) && write.Scope != "" && !wasTrial {
		retry.denials[write.Scope]++
		if retry.presumedErr == nil {
			retry.presumedErr = fmt.Errorf("it is not tried while others of its resource are denied: %w", err)
		}
	}
}

// recordSuccess releases the objects that waited for o's trial.
func (w *Writer) recordSuccess(o *object, write Write) {
	if retry := o.shared; retry != nil {
		for other := range retry.objects {
			w.leaveSharedRetry(other)
		}
	}
	if denied := w.deniedIn(write.Queue); denied != nil {
		delete(denied.denials, write.Scope)
	}
}

// presumeDenied fails a write without sending it if RBAC has denied enough of its
// Scope, and says whether it did.
func (w *Writer) presumeDenied(o *object, write Write) bool {
	denied := w.deniedIn(write.Queue)
	if o.shared != nil || denied == nil || denied.denials[write.Scope] < deniedSample {
		return false
	}
	o.failure = denied.presumedErr
	w.joinSharedRetry(o, denied)
	return true
}

// deniedIn returns the retry of the queue's objects that got a 403, or nil.
func (w *Writer) deniedIn(queue string) *sharedRetry {
	return w.retries[retryKey{queue: queue, code: http.StatusForbidden}]
}

func (w *Writer) joinSharedRetry(o *object, retry *sharedRetry) {
	w.leaveSharedRetry(o)
	o.shared = retry
	retry.objects[o] = true
}

func (w *Writer) leaveSharedRetry(o *object) {
	retry := o.shared
	if retry == nil {
		return
	}
	o.shared = nil
	delete(retry.objects, o)
	if retry.trial == o {
		retry.trial = nil
	}
	if len(retry.objects) == 0 {
		delete(w.retries, retry.key)
	}
}
