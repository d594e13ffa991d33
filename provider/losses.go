package provider

import (
	"slices"
	"strings"
	"time"

	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/trust"
)

// lossNotice is how long a renewal's losses are warned of. They may be deliberate.
const lossNotice = 24 * time.Hour

// losses is what a renewal lacks that its predecessors had. The zero value is nothing.
type losses struct {
	// description lists the names and usages.
	description string
	renewedAt   time.Time
	// replaced has, for each of those usages, the last certificate that had it.
	// They stay in service behind the renewal until they expire.
	replaced []serving.Cert
}

// next returns the losses of a renewal that replaces current, whose losses are l.
func (l losses) next(current, renewal serving.Cert, now time.Time) losses {
	next := losses{renewedAt: now}
	var parts []string
	if names := renewal.Path.MissingNames(current.Path); len(names) > 0 {
		parts = append(parts, "the names "+trust.List(names, trust.Quote))
	}
	covered := renewal.Usages()
	for _, cert := range append([]serving.Cert{current}, l.replaced...) {
		lost := cert.Usages() &^ covered
		if lost == 0 {
			continue
		}
		covered |= lost
		cert.KeptFor = lost
		next.replaced = append(next.replaced, cert)
		parts = append(parts, "the usage "+lost.String())
	}
	next.description = strings.Join(parts, " or ")
	return next
}

// update forgets the replaced certificates that have expired, and warns of the
// losses of current. The warning lasts while any is kept, since a restart loses it.
func (l *losses) update(current *serving.Cert, r *report) {
	if l.description == "" {
		return
	}
	l.replaced = slices.DeleteFunc(l.replaced, func(cert serving.Cert) bool {
		return cert.Path.StatusAt(r.now) == selector.Unusable
	})
	for _, cert := range l.replaced {
		r.recheckAt(expiredAt(cert.Chain[0]))
	}
	noticeEnds := l.renewedAt.Add(lossNotice)
	r.recheckAt(noticeEnds)
	if len(l.replaced) > 0 || r.now.Before(noticeEnds) {
		r.warn(ReasonRenewalNarrowed, current.Source, current.About("no longer has "+l.description))
	}
}
