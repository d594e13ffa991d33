package engine

import (
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/provider"
)

// Warning returns a condition that shows in [provider.Snapshot.Warnings].
func Warning(reason provider.Reason, subject, message string) provider.Condition {
	return provider.Condition{Reason: reason, Subject: subject, Message: message}
}

// Failure returns a condition that shows in [provider.Snapshot.LoadErr]. A reason
// that err has from [serving.Because] wins over the one given.
func Failure(reason provider.Reason, subject string, err error) provider.Condition {
	return provider.Condition{Reason: serving.ReasonOf(err, reason), Subject: subject, Message: err.Error(), Err: err}
}

// Failed says whether c is a [Failure].
func Failed(c provider.Condition) bool { return c.Err != nil }

// LoadErr joins the errors of the failures among conditions.
func LoadErr(conditions []provider.Condition) error {
	errs := make([]error, len(conditions))
	for i, c := range conditions {
		errs[i] = c.Err
	}
	return serving.Join(errs...)
}
