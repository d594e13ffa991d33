package provider

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A Condition is something about a provider that deserves attention. In code,
// compare reasons and subjects, never messages.
type Condition struct {
	// Reason names the cause.
	Reason Reason
	// Subject is the file, Secret key or target that it is about.
	Subject string
	// Message has the cause and the cure, for people. Its wording may change.
	Message string
	// Since is when this Reason first held for this Subject, without a break.
	Since time.Time
	// Err is the error behind a condition that shows in [Snapshot.LoadErr] or
	// [Snapshot.WatchErr]. It is nil for one that shows in [Snapshot.Warnings].
	Err error

	// ofWatch is set if Err is a watch error.
	ofWatch bool
}

// A conditionKind says in which field of a snapshot a condition shows.
type conditionKind int

const (
	kindWarning conditionKind = iota
	kindLoadError
	kindWatchError
)

func (c Condition) kind() conditionKind {
	switch {
	case c.Err == nil:
		return kindWarning
	case c.ofWatch:
		return kindWatchError
	default:
		return kindLoadError
	}
}

func isLoadError(c Condition) bool { return c.kind() == kindLoadError }

// A conditionKey is what makes two conditions the same one. The message is left
// out, so that an error whose text changes is not logged again and again.
type conditionKey struct {
	reason  Reason
	subject string
	kind    conditionKind
}

func (c Condition) key() conditionKey { return conditionKey{c.Reason, c.Subject, c.kind()} }

func warning(reason Reason, subject, message string) Condition {
	return Condition{Reason: reason, Subject: subject, Message: message}
}

// textWarnings returns the conditions for warnings that are only text. Nothing
// else tells them apart, so each is its own subject.
func textWarnings(texts []string) []Condition {
	var conditions []Condition
	for _, text := range texts {
		conditions = append(conditions, warning(ReasonSourceWarning, text, text))
	}
	return conditions
}

// loadError returns a condition that shows in LoadErr. If err carries a reason of
// its own, that wins over the one given.
func loadError(reason Reason, subject string, err error) Condition {
	if reason == ReasonReadFailed && errors.Is(err, fs.ErrNotExist) {
		reason = ReasonNotFound
	}
	return Condition{Reason: serving.ReasonOf(err, reason), Subject: subject, Message: err.Error(), Err: err}
}

// watchError returns a condition that shows in WatchErr.
func watchError(err error) Condition {
	reason := ReasonWatchFailed
	switch {
	case errors.Is(err, ErrOverflow):
		reason = ReasonWatchOverflow
	case errors.Is(err, ErrWatchClosed):
		reason = ReasonWatchClosed
	}
	return Condition{Reason: serving.ReasonOf(err, reason), Subject: serving.WholeSource, Message: err.Error(), Err: err, ofWatch: true}
}

// errorOf joins the errors of the conditions of one kind.
func errorOf(conditions []Condition, kind conditionKind) error {
	var errs []error
	for _, c := range conditions {
		if c.kind() == kind {
			errs = append(errs, c.Err)
		}
	}
	return serving.Join(errs...)
}

// warningsOf returns the messages of the first few warnings, and counts the rest.
func warningsOf(conditions []Condition) []string {
	var texts []string
	for _, c := range conditions {
		if c.kind() == kindWarning {
			texts = append(texts, c.Message)
		}
	}
	if more := len(texts) - serving.MaxListed; more > 0 {
		texts = append(texts[:serving.MaxListed], fmt.Sprintf("and %d more warnings", more))
	}
	return texts
}

// A report collects the conditions that hold at one moment, and the next moment
// at which time alone could change them.
type report struct {
	now        time.Time
	conditions []Condition
	// recheck is zero if time changes nothing.
	recheck time.Time
}

func (r *report) add(conditions ...Condition) { r.conditions = append(r.conditions, conditions...) }

func (r *report) warn(reason Reason, subject, message string) {
	r.add(warning(reason, subject, message))
}

// recheckAt asks for another report at each of times that is still to come.
func (r *report) recheckAt(times ...time.Time) {
	for _, t := range times {
		if t.After(r.now) {
			r.recheck = trust.Sooner(r.recheck, t)
		}
	}
}
