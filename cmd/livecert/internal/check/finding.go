package check

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/pki/trust"
)

// A status says how bad a finding is.
type status string

const (
	problem   status = "problem"
	unchecked status = "unchecked"
	warning   status = "warning"
	healthy   status = "ok"
)

var worstFirst = []status{problem, unchecked, warning, healthy}

func compareStatus(a, b status) int {
	return cmp.Compare(slices.Index(worstFirst, a), slices.Index(worstFirst, b))
}

// A finding is one thing that is wrong, or that could not be checked.
type finding struct {
	Status status `json:"status"`
	// Cause is one of the verifier's, or one of the command's own.
	Cause   trust.Cause `json:"cause"`
	Problem string      `json:"problem"`
	Cure    string      `json:"cure"`
	// Command is one that the user can run to learn more.
	Command string `json:"command,omitempty"`
	// Endpoints are those that it is about, if it is not about the whole entry.
	Endpoints []string `json:"endpoints,omitempty"`
}

func compareFindings(a, b finding) int {
	return compareStatus(a.Status, b.Status)
}

func worstOf(findings []finding) status {
	if len(findings) == 0 {
		return healthy
	}
	return slices.MinFunc(findings, compareFindings).Status
}

// notChecked returns the finding for a request or a dial that failed. A denial
// and a timeout have cures of their own.
func notChecked(err error, cure string) finding {
	f := finding{Status: unchecked, Cause: "unreachable", Problem: err.Error(), Cure: cure}
	switch {
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		f.Cause = "denied"
		f.Cure = "log in as a user who may do that; docs/check.md has the RBAC"
	case apierrors.IsNotFound(err):
		f.Cause = "not-found"
	case isTimeout(err):
		f.Cause = "timeout"
		f.Cure = "raise --timeout, or " + cure
		if errors.Is(err, context.DeadlineExceeded) {
			f.Problem = "no answer within the timeout"
		}
	}
	return f
}

func isTimeout(err error) bool {
	var network net.Error
	if errors.As(err, &network) && network.Timeout() {
		return true
	}
	return errors.Is(err, context.DeadlineExceeded) || apierrors.IsTimeout(err)
}
