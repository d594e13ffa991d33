package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"
)

// A Condition is something about a provider that deserves attention.
type Condition struct {
	// Reason is one of the constants in package provider.
	Reason Reason
	// Subject is the file, Secret key or target that it is about.
	Subject string
	// Message has the cause and the cure, for people. Its wording may change.
	Message string
	// Since is when this Reason first held for this Subject, without a break.
	Since time.Time

	level level
	// err is set unless it is a warning.
	err error
}

// A Reason names the cause of a [Condition].
type Reason string

// The reasons that are raised below package provider, which lists and explains all.
const (
	NotFound       Reason = "NotFound"
	ReadFailed     Reason = "ReadFailed"
	InvalidContent Reason = "InvalidContent"
	BundleDamaged  Reason = "BundleDamaged"
	HeldBack       Reason = "RenewalHeldBack"
	CAKept         Reason = "DroppedCAKept"
	SourceProblem  Reason = "SourceProblem"

	InvalidCRL   Reason = "InvalidCRL"
	CRLKept      Reason = "DroppedCRLKept"
	CAsWithheld  Reason = "CAsWithheld"
	CRLStale     Reason = "CRLStale"
	CRLUnchecked Reason = "CRLUnchecked"

	WatchFailed   Reason = "WatchFailed"
	WatchOverflow Reason = "WatchOverflow"
	WatchClosed   Reason = "WatchClosed"
	NeverStarted  Reason = "NeverStarted"

	CertificateUnusable    Reason = "CertificateUnusable"
	CertificateNotYetValid Reason = "CertificateNotYetValid"
	CertificateExpiring    Reason = "CertificateExpiring"
	CertificateExpired     Reason = "CertificateExpired"
	IssuerNotYetValid      Reason = "IssuerNotYetValid"
	IssuerExpiring         Reason = "IssuerExpiring"
	IssuerExpired          Reason = "IssuerExpired"
	RenewalNarrowed        Reason = "RenewalNarrowed"
	UnverifiedBySource     Reason = "UnverifiedBySource"
	BlockSkipped           Reason = "BlockSkipped"
	NameNotCovered         Reason = "NameNotCovered"
	SourceWarning          Reason = "SourceWarning"
)

// WholeSource is the subject of a condition that is about no one part.
const WholeSource = "source"

// maxListed bounds what is made for people to read, so that a lost volume of a
// thousand pairs does not make a thousand-line error.
const maxListed = 16

// The sentinel errors of package provider.
var (
	ErrNoCertificate = errors.New("no certificate to serve")
	ErrOverflow      = errors.New("watch lost events")
	ErrWatchClosed   = errors.New("watch closed unexpectedly")
)

// A level says in which field of a snapshot a condition shows.
type level uint8

const (
	warning level = iota
	loadError
	watchError
)

// A key is what makes two conditions the same one.
type key struct {
	reason  Reason
	subject string
	level   level
}

func (c Condition) key() key { return key{c.Reason, c.Subject, c.level} }

// Warning returns a condition that shows in [Snapshot.Warnings].
func Warning(reason Reason, subject, message string) Condition {
	return Condition{Reason: reason, Subject: subject, Message: message}
}

// Failure returns a condition that shows in [Snapshot.LoadErr]. A reason that err
// has from [Because] wins over the one given.
func Failure(reason Reason, subject string, err error) Condition {
	if named := (*reasoned)(nil); errors.As(err, &named) {
		reason = named.reason
	} else if reason == ReadFailed && errors.Is(err, fs.ErrNotExist) {
		reason = NotFound
	}
	return Condition{Reason: reason, Subject: subject, Message: err.Error(), level: loadError, err: err}
}

// Failed says whether c is a [Failure].
func Failed(c Condition) bool { return c.level == loadError }

// Unnamed returns the conditions for warnings that are only text. Nothing else
// tells them apart, so each is its own subject.
func Unnamed(warnings []string) (conditions []Condition) {
	for _, text := range warnings {
		conditions = append(conditions, Warning(SourceWarning, text, text))
	}
	return conditions
}

func watchFailure(err error) Condition {
	return Condition{Reason: WatchReason(err), Subject: WholeSource, Message: err.Error(), level: watchError, err: err}
}

// WatchReason names the cause of a watch error.
func WatchReason(err error) Reason {
	switch named := (*reasoned)(nil); {
	case errors.As(err, &named):
		return named.reason
	case errors.Is(err, ErrOverflow):
		return WatchOverflow
	case errors.Is(err, ErrWatchClosed):
		return WatchClosed
	default:
		return WatchFailed
	}
}

// Because gives err a reason, for a source that knows more than that it failed.
// A change of reason is logged, where a change of text is not.
func Because(reason Reason, err error) error { return &reasoned{err, reason} }

type reasoned struct {
	error
	reason Reason
}

func (r *reasoned) Unwrap() error { return r.error }

// LoadErr joins the errors of the failures among conditions.
func LoadErr(conditions []Condition) error { return errorOf(conditions, loadError) }

func errorOf(conditions []Condition, l level) error {
	var errs []error
	for _, c := range conditions {
		if c.level == l {
			errs = append(errs, c.err)
		}
	}
	return Join(errs...)
}

func warningsOf(conditions []Condition) (texts []string) {
	for _, c := range conditions {
		if c.level == warning {
			texts = append(texts, c.Message)
		}
	}
	if len(texts) > maxListed {
		texts = append(texts[:maxListed:maxListed], fmt.Sprintf("and %d more warnings", len(texts)-maxListed))
	}
	return texts
}

// Join is [errors.Join] for the first few errors. It leaves a lone one bare, for
// os.IsNotExist and the like.
func Join(errs ...error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	switch {
	case len(errs) == 1:
		return errs[0]
	case len(errs) > maxListed:
		errs = append(errs[:maxListed], fmt.Errorf("and %d more errors", len(errs)-maxListed))
	}
	return errors.Join(errs...)
}
