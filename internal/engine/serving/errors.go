package serving

import (
	"errors"
	"fmt"
	"slices"
)

// WholeSource is the subject of a condition that is about no one part of a source.
const WholeSource = "source"

// MaxListed bounds what is made for people to read, so that a lost volume of a
// thousand pairs does not make a thousand-line error.
const MaxListed = 16

// Join is [errors.Join] for the first few errors. It returns a single error as it
// is, so that os.IsNotExist and the like still work.
func Join(errs ...error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) == 1 {
		return errs[0]
	}
	if more := len(errs) - MaxListed; more > 0 {
		errs = append(errs[:MaxListed], fmt.Errorf("and %d more errors", more))
	}
	return errors.Join(errs...)
}

// Because gives err a provider.Reason, for a source that knows more than that it
// failed. A change of reason is logged, where a change of text is not.
func Because[Reason ~string](reason Reason, err error) error {
	return &reasonError{error: err, reason: string(reason)}
}

// ReasonOf returns the reason that err has from [Because], or else fallback.
func ReasonOf[Reason ~string](err error, fallback Reason) Reason {
	var withReason *reasonError
	if errors.As(err, &withReason) {
		return Reason(withReason.reason)
	}
	return fallback
}

type reasonError struct {
	error
	reason string
}

func (r *reasonError) Unwrap() error { return r.error }
