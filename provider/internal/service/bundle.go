package service

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/revocation"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A Bundle is a provider.Blob of CAs.
type Bundle struct {
	Blob
	Files, CRLs []Blob
}

// A parsedBundle is a bundle or a directory, with the CRLs that are kept beside it.
type parsedBundle struct {
	// part is the bundle itself, or the union of files.
	*part
	files, crls []*part
}

func (b *parsedBundle) next(name string, raw Bundle) *parsedBundle {
	next := &parsedBundle{part: b.part, files: b.files, crls: b.crls}
	if len(raw.Files) == 0 || raw.Err != nil {
		if next.part = b.part.next(name, raw.Blob, ofCAs); len(next.failures) == 0 {
			next.files = nil
		}
	} else if next.files = nextParts(b.files, raw.Files, ofDirectory); !slices.Equal(next.files, b.files) || len(b.failures) > 0 {
		next.part = b.join(name, next.files)
	}
	// A source that cannot be read cannot list them either.
	if raw.Err == nil || len(raw.CRLs) > 0 {
		next.crls = nextParts(b.crls, raw.CRLs, ofCRLs)
	}
	if next.part == b.part && slices.Equal(next.crls, b.crls) {
		return b
	}
	return next
}

func (b *parsedBundle) parts() []*part { return append([]*part{b.part}, b.crls...) }

func (b *parsedBundle) allLists() (lists []*revocation.List) {
	for _, p := range b.parts() {
		lists = append(lists, p.lists...)
	}
	return lists
}

// newlyFails says whether a part of b fails in a way that it did not in old.
func (b *parsedBundle) newlyFails(old *parsedBundle) bool {
	before := map[*part]bool{}
	for _, p := range slices.Concat(old.parts(), old.files) {
		before[p] = true
	}
	return b.fails() && !old.fails() ||
		slices.ContainsFunc(slices.Concat(b.parts(), b.files), func(p *part) bool { return p.fresh && !before[p] })
}

// A part is what one blob holds, with what it held before standing in for
// whatever cannot be read.
type part struct {
	name  string
	raw   Blob
	cas   []*x509.Certificate
	lists []*revocation.List
	// failures say why raw did not load cleanly, and badCRLs why lists lack some.
	failures, badCRLs, warnings []engine.Condition
	// fresh is set if it fails, and did not with the same content before.
	fresh bool
	// damaged is how many damaged blocks it had when they last hid nothing.
	damaged int
	// hidesCRL is set if damage may be why a list has gone.
	hidesCRL bool
}

// A kind says what a blob is for.
type kind int

const (
	ofCAs kind = iota
	ofCRLs
	// ofDirectory may be for either, or for neither.
	ofDirectory
)

func nextParts(before []*part, blobs []Blob, k kind) []*part {
	parts := make([]*part, len(blobs))
	names := make(engine.UniqueNames, len(blobs))
	old := finder(before, func(p *part) string { return p.name }, &part{})
	for i, raw := range blobs {
		name := names.Take(raw.Name, "file", i)
		parts[i] = old(i, name).next(name, raw, k)
	}
	return parts
}

func (p *part) next(name string, raw Blob, k kind) *part {
	if len(p.raw.Data) > 0 && p.raw.same(raw) && raw.Err == nil {
		return p
	}
	next := *p
	next.name, next.raw, next.failures = name, raw, nil
	reason, err := engine.ReadFailed, raw.Err
	if err == nil {
		reason, err = engine.InvalidContent, next.parse(k)
	}
	if err != nil {
		next.fail(reason, err, k)
	}
	next.fresh = next.fails() && (!p.fails() || !p.raw.same(raw))
	return &next
}

func (p *part) fails() bool { return len(p.failures)+len(p.badCRLs) > 0 }

func (p *part) fail(reason engine.Reason, err error, k kind) {
	switch {
	case k == ofDirectory && p.isStray(err):
		*p = part{name: p.name, raw: p.raw, warnings: []engine.Condition{engine.Warning(engine.BlockSkipped, p.name, err.Error())}}
	case k == ofCRLs, k == ofDirectory && len(p.cas) == 0:
		p.badCRLs = []engine.Condition{engine.Failure(engine.InvalidCRL, p.name, err)}
	default:
		p.failures = []engine.Condition{engine.Failure(reason, p.name, err)}
	}
}

// parse replaces what p holds with the content of p.raw, as far as that can be read.
func (p *part) parse(k kind) error {
	read, err := pemread.ReadTrust(pemread.Input{Name: p.name, Data: p.raw.Data})
	if err != nil {
		return err
	}
	if k == ofCRLs {
		if read.CAs = nil; len(read.CRLs) == 0 && read.BadCRL == nil {
			return fmt.Errorf("%s: holds certificates, but no CRL; check that it is the right file", p.name)
		}
	}
	listed := len(p.lists)
	p.setLists(read)
	var damaged []error
	p.warnings = nil
	for _, skipped := range read.Skipped {
		if errors.Is(skipped, pemread.ErrDamaged) {
			damaged = append(damaged, skipped)
		}
		p.warnings = append(p.warnings, engine.Warning(engine.BlockSkipped, p.name, skipped.Error()))
	}

	// Damage is not removal: a newly damaged block may be any CA or CRL that has gone.
	newDamage := len(damaged) > p.damaged
	p.hidesCRL = newDamage && (p.hidesCRL || len(p.lists) < listed)
	if all := trust.Union(read.CAs, p.cas); newDamage && len(all) > len(read.CAs) {
		p.cas = all
		return engine.Because(engine.BundleDamaged, fmt.Errorf("%s: CA %s stays trusted until the bundle reads cleanly, because a damaged block may hide it: %w",
			p.name, trust.Name(all[len(read.CAs)]), damaged[0]))
	}
	if len(read.CAs) == 0 && len(p.cas) > 0 {
		return errOnlyCRLs(p.name)
	}
	if p.cas = read.CAs; !p.hidesCRL {
		p.damaged = len(damaged)
	}
	return nil
}

// setLists reports only the first CRL that cannot be used.
func (p *part) setLists(read pemread.Trust) {
	p.lists, p.badCRLs = nil, nil
	for _, crl := range read.CRLs {
		if list, err := revocation.NewList(p.name, crl); err == nil {
			p.lists = append(p.lists, list)
		} else if read.BadCRL == nil {
			read.BadCRL = err
		}
	}
	if read.BadCRL != nil {
		p.badCRLs = []engine.Condition{engine.Failure(engine.InvalidCRL, p.name, read.BadCRL)}
	}
}

func errOnlyCRLs(name string) error {
	return fmt.Errorf("%s: holds a CRL, but no CA certificate; add the CRL to the CAs, not in their place", name)
}
