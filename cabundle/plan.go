package cabundle

import (
	"cmp"
	"crypto/x509"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/internal/inject"
	"github.com/livecert/livecert/internal/target"
	"github.com/livecert/livecert/internal/trust"
)

// takeoverAfter is how long a removal that is due may fail to come before a
// replica concludes that no other is ahead of it. It outlasts the back-off of
// their watches and writes.
const takeoverAfter = 5 * time.Second

var errNoCA = errors.New("there is no CA to inject: the source has none (no ca.crt), and its certificate is not self-signed: " +
	"add the CA to the source, or turn Inject off")

// memory is what a replica knows of one object besides its record.
type memory struct {
	// ledger is the last one seen. It goes back in if the annotation is wiped.
	ledger record.Ledger
	// nextDue is when the ledger next calls for a removal.
	nextDue time.Time
	// overdueSince is when this replica's own CA was first found due, yet still there.
	overdueSince time.Time
}

// follow brings in.source up to date.
func (in *injector) follow(outcome trust.Outcome, now time.Time) error {
	cas := outcome.CAs
	if len(cas) == 0 {
		for _, chain := range outcome.Newest {
			leaf := chain[0]
			if leaf.CheckSignature(leaf.SignatureAlgorithm, leaf.RawTBSCertificate, leaf.Signature) == nil {
				cas = append(cas, leaf)
			}
		}
	}
	if len(cas) == 0 {
		return errNoCA
	}
	if !holdsAll(cas, in.source.CAs) || !holdsAll(in.source.CAs, cas) {
		in.source = record.Source{CAs: cas, Previous: in.source.CAs, Seen: now}
		in.writer.Progress()
	}
	in.source.Issued = outcome.Newest[0][0].NotBefore
	return nil
}

// plan returns the write that m needs, which may be empty.
func (in *injector) plan(m member, known *memory, outcome trust.Outcome, now time.Time) (target.Patch, error) {
	stored, err := record.Parse(m.Object.Annotations[record.Annotation])
	if err != nil {
		return target.Patch{Changes: inject.Merge(m.ours, in.source.CAs, func(*x509.Certificate) bool { return false })}, err
	}
	index := slices.IndexFunc(stored.Ledgers, func(l record.Ledger) bool { return in.owns(l, m) })
	if index >= 0 {
		known.ledger = stored.Ledgers[index]
	} else {
		index, stored.Ledgers = len(stored.Ledgers), append(stored.Ledgers, record.Ledger{})
	}
	ledger := known.ledger
	if ledger.CAs == nil {
		ledger = record.Ledger{Target: m.Spec.String(), Entry: m.ours[0].Name, Host: cmp.Or(m.ours[0].Host, nameOf(outcome.Newest[0][0]))}
	}
	if ledger.Leads(in.source, m.ours[0].Trusted) || in.isAlone(m, known, now) {
		ledger = ledger.Lead(in.source, now, in.overlap)
	} else {
		ledger = ledger.Follow(in.source)
	}
	if !known.nextDue.IsZero() && !now.Before(known.nextDue) {
		in.writer.Progress()
	}
	known.nextDue = ledger.NextDue(now, in.overlap)

	isDue := func(ca *x509.Certificate) bool { return ledger.IsDue(ca, now, in.overlap) }
	wanted := slices.DeleteFunc(slices.Clone(in.source.CAs), isDue)
	patch := target.Patch{Changes: inject.Merge(m.ours, wanted, func(ca *x509.Certificate) bool {
		return isDue(ca) && !in.needs(ca, outcome.Served, now)
	})}
	// Even unchanged, the record is a condition of the write.
	patch.Annotations = map[string]string{record.Annotation: m.Object.Annotations[record.Annotation]}
	if !reflect.DeepEqual(stored.Ledgers[index], ledger) {
		stored.Ledgers[index] = ledger
		patch.Annotations[record.Annotation] = stored.String()
	}
	return patch, nil
}

// owns tells our ledger from those of other servers that share the object.
func (in *injector) owns(l record.Ledger, m member) bool {
	isEntry := func(slot target.Slot) bool { return slot.Name == l.Entry }
	isHost := func(slot target.Slot) bool { return slot.Host == l.Host }
	return l.Target == m.Spec.String() && (in.clients.hosts.covers(l.Host) || slices.ContainsFunc(m.ours, isHost)) &&
		(slices.ContainsFunc(m.ours, isEntry) || !slices.ContainsFunc(m.Object.Slots, isEntry))
}

// isAlone says whether this replica only looks late. If another were ahead, it
// would have removed this one's CA when that fell due. This is how a source
// that went back to an earlier CA, with no replica watching, comes to lead.
func (in *injector) isAlone(m member, known *memory, now time.Time) bool {
	overdue := holdsAll(m.ours[0].Trusted, in.source.CAs) &&
		slices.ContainsFunc(in.source.CAs, func(ca *x509.Certificate) bool {
			return known.ledger.IsDue(ca, now, in.overlap) && now.Sub(in.source.Seen) >= in.overlap
		})
	if !overdue || in.clients.Snapshot().WatchErr != nil {
		known.overdueSince = time.Time{}
		return false
	}
	known.overdueSince = cmp.Or(known.overdueSince, now)
	return now.Sub(known.overdueSince) >= takeoverAfter
}

// needs says whether this replica has ca in its source, or still serves a chain
// that only ca verifies, as it does while another target cannot be written.
func (in *injector) needs(ca *x509.Certificate, served [][]*x509.Certificate, now time.Time) bool {
	return slices.ContainsFunc(in.source.CAs, ca.Equal) || slices.ContainsFunc(served, func(chain []*x509.Certificate) bool {
		verifiedBy := func(cas ...*x509.Certificate) bool {
			_, err := trust.Verify(chain, trust.Entry{Bundle: trust.NewBundle(cas)}, now)
			return err == nil
		}
		return verifiedBy(ca) && !verifiedBy(in.source.CAs...)
	})
}

// nameOf returns a host that leaf covers, or "" if it has none.
func nameOf(leaf *x509.Certificate) string {
	switch {
	case len(leaf.DNSNames) > 0:
		return leaf.DNSNames[0]
	case len(leaf.IPAddresses) > 0:
		return leaf.IPAddresses[0].String()
	default:
		return ""
	}
}

func holdsAll(cas, wanted []*x509.Certificate) bool {
	return !slices.ContainsFunc(wanted, func(ca *x509.Certificate) bool { return !slices.ContainsFunc(cas, ca.Equal) })
}
