package kubewatch

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/provider"
)

// maxRetryAfter keeps one absurd header from ending all updates.
const maxRetryAfter = 5 * time.Minute

// These end a session without being failures in themselves.
var (
	errNotInstalled = errors.New("the resource is not installed")
	errUninstalled  = errors.New("the resource was removed while it was watched")
	errNothingLost  = errors.New("the watch was too old to resume, but nothing had changed")
	errShortWatch   = errors.New("the server ends each watch as soon as it opens")
)

var (
	errEndedEarly = errors.New("it ended before its time (the connection was cut, the API server stopped, or the client has a Timeout)")
	errStalled    = errors.New("it is open, but did not deliver a change that a read found")
)

// A failure is an error of one watcher.
type failure struct {
	error
	cause cause
}

// A cause is the same for failures that differ only in whose they are.
type cause struct {
	verb string
	// code is the server's answer, or zero if it gave none.
	code int32
	// only, if the cause is not to be shared, is the watcher that has it.
	only int
}

func (f failure) Unwrap() error { return f.error }

func (w *Watcher[T]) describe(verb string, err error) error {
	c := cause{verb: verb}
	if status := apierrors.APIStatus(nil); errors.As(err, &status) && !errors.Is(err, provider.ErrWatchClosed) {
		c.code = status.Status().Code
	}
	switch {
	case isExpired(err):
		err = because(provider.ErrOverflow, err)
	case apierrors.IsForbidden(err):
		err = engine.Because(provider.ReasonPermissionMissing, fmt.Errorf("denied (RBAC must allow list and watch): %w", err))
	case apierrors.IsTooManyRequests(err):
		err = fmt.Errorf("throttled (429): %w", err)
	}
	return failure{fmt.Errorf("%s %s: %w", verb, w.cfg.Description, err), c}
}

// A delayedError came with a Retry-After header.
type delayedError struct {
	error
	seconds int
}

func (e delayedError) Unwrap() error { return e.error }

// retryAfter returns how long the server asked to be left alone.
func retryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	if delayed := (delayedError{}); errors.As(err, &delayed) {
		seconds = delayed.seconds
	}
	return min(time.Duration(seconds)*time.Second, maxRetryAfter)
}

func because(kind, cause error) error { return fmt.Errorf("%w: %w", kind, cause) }

func isExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// WithoutNoise drops the URL and the local port. They differ at every attempt,
// which would make one cause be logged as many.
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
