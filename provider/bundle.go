package provider

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/revocation"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A parsedBundle is a [Blob] of CAs after parsing. It is not modified once built.
type parsedBundle struct {
	// trustFile is the bundle's own file, or all files of its directory as one.
	*trustFile
	dirFiles []*trustFile
	crlFiles []*trustFile
}

// next returns the version of b that has the content raw. That is b itself if
// nothing has changed.
func (b *parsedBundle) next(name string, raw Blob) *parsedBundle {
	next := *b
	if isDirectory := len(raw.Files) > 0 && raw.Err == nil; isDirectory {
		next.dirFiles = nextFiles(b.dirFiles, raw.Files, roleDirectoryEntry)
		if !slices.Equal(next.dirFiles, b.dirFiles) || len(b.failures) > 0 {
			next.trustFile = b.join(name, next.dirFiles)
		}
	} else {
		next.trustFile = b.trustFile.next(name, raw, roleBundle)
		if len(next.failures) == 0 {
			next.dirFiles = nil
		}
	}
	// If the source cannot read the bundle, it cannot tell that the CRLs have gone either.
	if raw.Err == nil || len(raw.CRLs) > 0 {
		next.crlFiles = nextFiles(b.crlFiles, raw.CRLs, roleCRLs)
	}
	if next.trustFile == b.trustFile && slices.Equal(next.crlFiles, b.crlFiles) {
		return b
	}
	return &next
}

// files returns the bundle's own file and those beside it.
func (b *parsedBundle) files() []*trustFile { return append([]*trustFile{b.trustFile}, b.crlFiles...) }

// newlyFails reports whether a file of b fails in a way that it did not in old.
func (b *parsedBundle) newlyFails(old *parsedBundle) bool {
	if b.fails() && !old.fails() {
		return true
	}
	unchanged := map[*trustFile]bool{}
	for _, f := range slices.Concat(old.files(), old.dirFiles) {
		unchanged[f] = true
	}
	return slices.ContainsFunc(slices.Concat(b.files(), b.dirFiles), func(f *trustFile) bool {
		return f.newlyFailed && !unchanged[f]
	})
}

// A trustFile is the CAs and CRLs of one file or Secret key. Whatever an error
// may hide is carried over from its previous version. It is not modified once built.
type trustFile struct {
	name  string
	raw   Blob
	cas   []*x509.Certificate
	lists []*revocation.List
	// unreadable are the CRLs that are missing from lists, and crlFailures say why.
	unreadable  []revocation.Unreadable
	crlFailures []Condition
	// failures say why anything else did not load.
	failures []Condition
	warnings []Condition

	// newlyFailed is set if it fails, and did not with the same content before.
	newlyFailed bool
	// damage explains each block that is too damaged to tell what it was.
	damage []error
	// harmlessDamage counts the damaged blocks that it had when nothing was
	// missing from it. That many do not explain why a CA or a CRL has gone.
	harmlessDamage int
}

// A fileRole says what a file is meant to hold.
type fileRole int

const (
	// roleBundle is for CAs, and perhaps their CRLs.
	roleBundle fileRole = iota
	// roleCRLs is for CRLs. Certificates there are not trusted.
	roleCRLs
	// roleDirectoryEntry may be for either, or for neither.
	roleDirectoryEntry
)

func nextFiles(before []*trustFile, blobs []Blob, r fileRole) []*trustFile {
	files := make([]*trustFile, len(blobs))
	names := make(serving.UniqueNames, len(blobs))
	previous := findByName(before, func(f *trustFile) string { return f.name }, &trustFile{})
	for i, raw := range blobs {
		name := names.Take(raw.Name, "file", i)
		files[i] = previous(i, name).next(name, raw, r)
	}
	return files
}

// next returns the version of f that has the content raw. That is f itself if
// nothing has changed.
func (f *trustFile) next(name string, raw Blob, r fileRole) *trustFile {
	if len(f.raw.Data) > 0 && raw.Err == nil && f.raw.same(raw) {
		return f
	}
	next := &trustFile{name: name, raw: raw}
	if raw.Err != nil {
		next.fail(f, r, ReasonReadFailed, raw.Err)
	} else if err := next.parse(r); err != nil {
		next.fail(f, r, ReasonInvalidContent, err)
	} else {
		next.keepWhatIsHidden(f)
	}
	failedAlike := f.fails() && f.raw.same(raw)
	next.newlyFailed = next.fails() && !failedAlike
	return next
}

func (f *trustFile) fails() bool { return len(f.failures)+len(f.crlFailures) > 0 }

// parse fills in what f.raw holds. After an error, f may still have some CRLs.
func (f *trustFile) parse(r fileRole) error {
	// An empty file is what a failed download leaves, so it is no placeholder.
	// Sources hand over a CRL's key whenever it exists, and leave this rule to us.
	if r == roleCRLs && len(bytes.TrimSpace(f.raw.Data)) == 0 {
		return fmt.Errorf("%s is empty; supply the CA's CRL, which may list nobody, or remove it", f.name)
	}
	read, err := pemread.ReadTrust(pemread.Input{Name: f.name, Data: f.raw.Data})
	for _, crl := range read.CRLs {
		f.lists = append(f.lists, revocation.NewList(f.name, crl))
	}
	if err != nil {
		return err
	}
	if r != roleCRLs {
		f.cas = read.CAs
	} else if len(read.CRLs)+len(read.BadCRLs) == 0 {
		return fmt.Errorf("%s: holds certificates, but no CRL; check that it is the right file", f.name)
	}

	for _, bad := range read.BadCRLs {
		f.unreadable = append(f.unreadable, revocation.Unreadable{Source: f.name, RawIssuer: bad.RawIssuer})
	}
	if len(read.BadCRLs) > 0 {
		f.crlFailures = []Condition{loadError(ReasonInvalidCRL, f.name, read.BadCRLs[0].Err)}
	}
	for _, skipped := range read.Skipped {
		f.warnings = append(f.warnings, warning(ReasonBlockSkipped, f.name, skipped.Error()))
		if errors.Is(skipped, pemread.ErrDamaged) {
			f.damage = append(f.damage, skipped)
		}
	}
	return nil
}

// fail records that f as a whole did not load, so that old stands in for it.
func (f *trustFile) fail(old *trustFile, r fileRole, reason Reason, err error) {
	if r == roleDirectoryEntry && f.isStray(old, err) {
		f.warnings = []Condition{warning(ReasonBlockSkipped, f.name, err.Error())}
		return
	}
	f.cas = old.cas
	f.warnings = old.warnings
	f.harmlessDamage = old.harmlessDamage
	f.keepCRLsOf(old)

	onlyCRLs := r == roleCRLs || (r == roleDirectoryEntry && len(f.cas) == 0)
	if onlyCRLs {
		f.unreadable = []revocation.Unreadable{{Source: f.name}}
		f.crlFailures = []Condition{loadError(ReasonInvalidCRL, f.name, err)}
	} else {
		f.failures = []Condition{loadError(reason, f.name, err)}
	}
}

// keepWhatIsHidden takes a file that has parsed, and carries over from old what is
// missing but was not cleanly removed. A newly damaged block may be any CA or CRL
// that has gone, and a bundle without any CA is a mistake.
func (f *trustFile) keepWhatIsHidden(old *trustFile) {
	newDamage := len(f.damage) > old.harmlessDamage
	all := trust.Union(f.cas, old.cas)
	goneCRLs := revocation.Gone(old.lists, f.lists)

	var failure Condition
	switch {
	case newDamage && len(all) > len(f.cas):
		err := fmt.Errorf("%s: CA %s stays trusted until the bundle reads cleanly, because a damaged block may hide it: %w",
			f.name, trust.Name(all[len(f.cas)]), f.damage[0])
		failure = loadError(ReasonBundleDamaged, f.name, err)
	case len(f.cas) == 0 && len(old.cas) > 0:
		failure = loadError(ReasonInvalidContent, f.name, errOnlyCRLs(f.name))
	case newDamage && len(goneCRLs) > 0:
		err := fmt.Errorf("%s stays in force, because a damaged block may be its successor: %w", goneCRLs[0], f.damage[0])
		failure = loadError(ReasonDroppedCRLKept, f.name, err)
	default:
		f.harmlessDamage = len(f.damage)
		return
	}
	f.failures = []Condition{failure}
	f.cas = all
	f.harmlessDamage = old.harmlessDamage
	f.keepCRLsOf(old)
}

// keepCRLsOf carries over the CRLs of old that f has no successor for. The damaged
// ones stay too, or a further error would release the CAs that they withhold.
func (f *trustFile) keepCRLsOf(old *trustFile) {
	f.lists = append(f.lists, revocation.Gone(old.lists, f.lists)...)
	if len(f.unreadable) == 0 {
		f.unreadable = old.unreadable
		f.crlFailures = old.crlFailures
	}
}

func errOnlyCRLs(name string) error {
	return fmt.Errorf("%s: holds a CRL, but no CA certificate; add the CRL to the CAs, not in their place", name)
}
