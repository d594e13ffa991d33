package provider

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// maxDirectoryWarnings bounds the warnings about one directory.
const maxDirectoryWarnings = 8

// crlName matches the usual names of CRLs, and the links that "openssl rehash" makes to them.
var crlName = regexp.MustCompile(`(?i)(\bcrl\.pem|\.crl|\.r\d+)$`)

// isStray reports whether a file of a directory, which fails with err, deserves
// only a warning. That is so if it never held anything, like a README, and is not
// meant as a CRL. old is its previous version.
func (f *trustFile) isStray(old *trustFile, err error) bool {
	if errors.Is(err, fs.ErrNotExist) {
		return true // A link that has outlived its file counts as a removal.
	}
	heldSomething := len(old.cas)+len(old.lists)+len(old.unreadable) > 0
	meantAsCRL := len(f.lists) > 0 || errors.Is(err, pemread.ErrCRL) || crlName.MatchString(f.name)
	return !heldSomething && !meantAsCRL
}

// join returns the next version of the directory f, which is all its files as one.
// A file that goes away is thus a bundle that gets shorter, and one expired root
// among many causes no warning.
func (f *trustFile) join(name string, files []*trustFile) *trustFile {
	next := &trustFile{name: name}
	for _, file := range files {
		next.cas = append(next.cas, file.cas...)
		next.lists = append(next.lists, file.lists...)
		next.unreadable = append(next.unreadable, file.unreadable...)
		next.crlFailures = append(next.crlFailures, file.crlFailures...)
		next.failures = append(next.failures, file.failures...)
		next.warnings = append(next.warnings, file.warnings...)
	}
	next.cas = trust.Union(next.cas)
	if more := len(next.warnings) - maxDirectoryWarnings; more > 0 {
		summary := warning(ReasonBlockSkipped, name, fmt.Sprintf("%s: and %d more", name, more))
		next.warnings = append(next.warnings[:maxDirectoryWarnings], summary)
	}
	if len(next.cas) > 0 {
		return next
	}

	// The warnings now explain the error, and the last good content stays.
	errs := []error{fmt.Errorf("%s: is a directory with no CA certificate", name)}
	for _, skipped := range next.warnings {
		errs = append(errs, errors.New(skipped.Message))
	}
	next.warnings = nil
	next.failures = []Condition{loadError(ReasonInvalidContent, name, errors.Join(errs...))}
	next.cas = f.cas
	next.keepCRLsOf(f)
	return next
}
