package kubewatch

import (
	"errors"
	"fmt"
	"net"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/provider"
)

// These end a session without being failures in themselves.
var (
	errNotInstalled = errors.New("the resource is not installed")
	errUninstalled  = errors.New("the resource was removed while it was watched")
	errShortWatch   = errors.New("the server ends each watch as soon as it opens")
)

var (
	errEndedEarly = errors.New("it ended before its time (the connection was cut, the API server stopped, or the client has a Timeout)")
	errStalled    = errors.New("it is open, but did not deliver a change that a read found")
)

func describe(verb, description string, err error) error {
	switch {
	case isExpired(err):
		err = because(provider.ErrOverflow, err)
	case apierrors.IsForbidden(err):
		err = fmt.Errorf("denied (RBAC must allow list and watch): %w", err)
	case apierrors.IsTooManyRequests(err):
		err = fmt.Errorf("throttled (429): %w", err)
	}
	return fmt.Errorf("%s %s: %w", verb, description, err)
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
