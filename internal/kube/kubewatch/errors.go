package kubewatch

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/provider"
)

const (
	// DenialGrace is how long a 403 must last to count as a missing permission. An
	// API server that has just started denies everybody until it has loaded its roles.
	DenialGrace = 10 * time.Second
	// maxRetryAfter keeps one absurd header from ending all updates.
	maxRetryAfter = 5 * time.Minute
)

// These end a session without being failures in themselves.
var (
	errNotInstalled = errors.New("the resource is not installed")
	errListAgain    = errors.New("the watch must start again from a new list")
	errShortWatch   = errors.New("the server ends each watch as soon as it opens")
)

var errStalled = errors.New("it is open, but did not deliver a change that a read found")

// A requestError is the failure of one watcher's list or watch.
type requestError struct {
	error
	cause cause
}

func (e requestError) Unwrap() error { return e.error }

// A cause is the same for failures that differ only in which watcher has them.
type cause struct {
	verb string
	// code is the server's answer, or zero if it gave none.
	code int32
	// watcher tells failures apart in a group that is small enough to list them all.
	watcher int
}

// describe adds the verb and the object to err.
func (w *Watcher[T]) describe(verb string, err error) error {
	c := cause{verb: verb}
	if !errors.Is(err, provider.ErrWatchClosed) {
		c.code = StatusCode(err)
	}
	switch {
	case isExpired(err):
		err = because(provider.ErrOverflow, err)
	case apierrors.IsForbidden(err):
		err = fmt.Errorf("denied (RBAC must allow list and watch): %w", err)
	case apierrors.IsTooManyRequests(err):
		err = fmt.Errorf("throttled (429): %w", err)
	}
	return requestError{fmt.Errorf("%s %s: %w", verb, w.cfg.Description, err), c}
}

// trackDenial records how long the watcher has met nothing but 403s. It returns err,
// with the reason PermissionMissing once they have lasted. w.reporting must be held.
func (w *Watcher[T]) trackDenial(err error) error {
	if !apierrors.IsForbidden(err) {
		w.deniedSince = time.Time{}
		return err
	}
	if w.deniedSince.IsZero() {
		w.deniedSince = time.Now()
	}
	if time.Since(w.deniedSince) < DenialGrace {
		return err
	}
	return serving.Because(provider.ReasonPermissionMissing, err)
}

// StatusCode returns the HTTP status of the API server's answer in err, or zero if
// err has none.
func StatusCode(err error) int32 {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return status.Status().Code
	}
	return 0
}

// RetryAfter returns how long the server asked to be left alone, or zero.
func RetryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return min(time.Duration(seconds)*time.Second, maxRetryAfter)
}

func because(kind, cause error) error { return fmt.Errorf("%w: %w", kind, cause) }

func isExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// WithoutNoise drops the URL and the local port from a request's error. They differ
// at every attempt, which would make one cause be logged as many.
func WithoutNoise(err error) error {
	var opErr *net.OpError
	if errors.As(err, &opErr) && opErr.Source != nil {
		stable := *opErr
		stable.Source = nil
		return &stable
	}
	var urlErr *url.Error
	if errors.As(err, &urlErr) {
		return urlErr.Err
	}
	return err
}
