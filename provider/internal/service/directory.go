package service

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"regexp"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// maxDirectoryWarnings bounds the warnings about one directory.
const maxDirectoryWarnings = 8

// crlName matches the usual names of CRLs, and the links of "openssl rehash".
var crlName = regexp.MustCompile(`(?i)(\bcrl\.pem|\.crl|\.r\d+)$`)

// isStray says whether a file of a directory, which fails with err, deserves
// only a warning: it never held anything, like a README, and is not meant as a CRL.
func (p *part) isStray(err error) bool {
	if errors.Is(err, fs.ErrNotExist) {
		return true // A link that outlived its file is a removal.
	}
	isBlank := p.raw.Err == nil && len(bytes.TrimSpace(p.raw.Data)) == 0
	meantAsCRL := errors.Is(err, pemread.ErrCRL) || crlName.MatchString(p.name) && !isBlank
	return len(p.cas)+len(p.lists)+len(p.badCRLs) == 0 && !meantAsCRL
}

// join returns the successor of p that files make together. So a file that goes
// away is a bundle that gets shorter, and one expired root among many is no news.
func (p *part) join(name string, files []*part) *part {
	next := &part{name: name}
	var cas [][]*x509.Certificate
	for _, file := range files {
		cas, next.lists = append(cas, file.cas), append(next.lists, file.lists...)
		next.failures, next.badCRLs = append(next.failures, file.failures...), append(next.badCRLs, file.badCRLs...)
		next.warnings, next.hidesCRL = append(next.warnings, file.warnings...), next.hidesCRL || file.hidesCRL
	}
	if more := len(next.warnings) - maxDirectoryWarnings; more > 0 {
		next.warnings = append(next.warnings[:maxDirectoryWarnings], engine.Warning(engine.BlockSkipped, name, fmt.Sprintf("%s: and %d more", name, more)))
	}
	if next.cas = trust.Union(cas...); len(next.cas) == 0 {
		errs := []error{fmt.Errorf("%s: is a directory with no CA certificate", name)}
		for _, warning := range next.warnings {
			errs = append(errs, errors.New(warning.Message))
		}
		next.cas, next.hidesCRL, next.warnings = p.cas, true, nil
		next.failures = []engine.Condition{engine.Failure(engine.InvalidContent, name, errors.Join(errs...))}
	}
	return next
}
