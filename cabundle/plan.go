package cabundle

import (
	"cmp"
	"crypto/x509"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/cabundle/internal/record"
	"github.com/livecert/livecert/internal/inject"
	"github.com/livecert/livecert/internal/target"
	"github.com/livecert/livecert/internal/trust"
)

// takeoverAfter is how long, beyond Settle, a removal that is due may fail to
// come before a replica concludes that no other is ahead of it. It outlasts the
// back-off of their watches and writes.
const takeoverAfter = 5 * time.Second

var (
	errNoCA = errors.New("there is no CA to inject: the source has none (no ca.crt), and its certificate is not self-signed: " +
		"add the CA to the source, or turn Inject off")
	errLate = errors.New("this replica's CA was removed, because another replica had a newer one for all of Overlap: " +
		"update this replica's source or, if that one was rolled back, restart this pod")
)

// memory is what a replica knows of one object besides its record.
type memory struct {
	// ledger is the last one seen. It goes back in if the annotation is wiped.
	ledger record.Ledger
	// nextDue is when the ledger next calls for a removal.
	nextDue time.Time
	// overdueSince is when it first looked as if no replica were ahead of this one.
	overdueSince time.Time
}

// follow brings in.source up to date.
func (in *injector) follow(outcome choice.Outcome, now time.Time) error {
	cas := outcome.CAs
	if len(cas) == 0 {
		for _, chain := range outcome.Chains {
			leaf := chain[0]
			if leaf.CheckSignature(leaf.SignatureAlgorithm, leaf.RawTBSCertificate, leaf.Signature) == nil {
				cas = append(cas, leaf)
			}
		}
	}
	if len(cas) == 0 {
		return errNoCA
	}
	if !sameCAs(cas, in.source.CAs) {
		in.source = record.Source{CAs: cas, Previous: in.source.CAs, Proven: in.source.Proven, Seen: now}
		in.writer.Progress()
	}
	if outcome.Accepted && !sameCAs(cas, in.source.Proven) {
		in.switchedFrom, in.switchedBy, in.source.Proven = in.source.Proven, now.Add(in.clients.settle), cas
	}
	in.source.Issued = outcome.Chains[0][0].NotBefore
	return nil
}

// plan returns the write that m needs, which may be empty, and what it cannot put right.
func (in *injector) plan(m member, known *memory, outcome choice.Outcome, now time.Time) (target.Patch, error) {
	annotation := m.Object.Annotations[record.Annotation]
	stored, err := record.Parse(annotation)
	if err != nil {
		*known = memory{}
		return target.Patch{Changes: inject.Merge(m.ours, in.source.CAs, func(*x509.Certificate) bool { return false })}, err
	}
	index := slices.IndexFunc(stored.Ledgers, func(l record.Ledger) bool { return in.owns(l, m) })
	if index >= 0 {
		known.ledger = stored.Ledgers[index]
	} else {
		index, stored.Ledgers = len(stored.Ledgers), append(stored.Ledgers, record.Ledger{})
		known.ledger.Target, known.ledger.Entry = m.Spec.String(), m.ours[0].Name
		known.ledger.Host = cmp.Or(m.ours[0].Host, nameOf(outcome.Chains[0][0]))
	}
	ledger := in.advance(m, known, now)
	if !reflect.DeepEqual(stored.Ledgers[index], ledger) {
		stored.Ledgers[index] = ledger
		annotation = stored.String()
	}

	isDue := func(ca *x509.Certificate) bool { return ledger.IsDue(ca, now, in.overlap) }
	wanted := slices.DeleteFunc(slices.Clone(in.source.CAs), isDue)
	if len(wanted) < len(in.source.CAs) && !holdsAll(m.ours[0].Trusted, in.source.CAs) {
		err = errLate
	}
	// Until its source's certificate is accepted, a replica serves under the CAs before.
	for _, ca := range in.source.Proven {
		if !slices.ContainsFunc(wanted, ca.Equal) && (!isDue(ca) || ledger.IsCurrent(in.source.CAs)) {
			wanted = append(wanted, ca)
		}
	}
	changes := inject.Merge(m.ours, wanted, func(ca *x509.Certificate) bool {
		// A bundle with no host may serve several servers with the same CA.
		shared := m.ours[0].Host == "" && slices.ContainsFunc(stored.Ledgers, func(l record.Ledger) bool {
			return l.Target == ledger.Target && l.Wants(ca, now, in.overlap)
		})
		return isDue(ca) && !shared && !in.othersMayServe(ca, now) && !in.needs(ca, outcome.Chains, now)
	})
	// Even unchanged, the record is a condition of the write.
	return target.Patch{Changes: changes, Annotations: map[string]string{record.Annotation: annotation}}, err
}

// advance returns the ledger as this replica would have it.
func (in *injector) advance(m member, known *memory, now time.Time) record.Ledger {
	ledger := known.ledger.Follow(in.source)
	if known.ledger.Leads(in.source, m.ours[0].Trusted) || in.isAlone(ledger, m.ours[0].Trusted, known, now) {
		ledger, known.overdueSince = known.ledger.Lead(in.source, now, in.overlap), time.Time{}
	}
	if !known.nextDue.IsZero() && !now.Before(known.nextDue) {
		in.writer.Progress()
	}
	known.nextDue = ledger.NextDue(now, in.overlap)
	return ledger
}

// owns tells our ledger from those of other servers that share the object.
func (in *injector) owns(l record.Ledger, m member) bool {
	isEntry := func(slot target.Slot) bool { return slot.Name == l.Entry }
	isHost := func(slot target.Slot) bool { return slot.Host == l.Host }
	return l.Target == m.Spec.String() && (in.clients.hosts.covers(l.Host) || slices.ContainsFunc(m.ours, isHost)) &&
		(slices.ContainsFunc(m.ours, isEntry) || !slices.ContainsFunc(m.Object.Slots, isEntry))
}

// isAlone says whether this replica only looks late. If another were ahead, it
// would have removed this one's CA when that fell due, and would keep its own in
// the bundle. This is how a source that went back to an earlier CA, with no
// replica watching, comes to lead.
func (in *injector) isAlone(ledger record.Ledger, bundle []*x509.Certificate, known *memory, now time.Time) bool {
	overdue := slices.ContainsFunc(in.source.CAs, func(ca *x509.Certificate) bool { return ledger.IsDue(ca, now, in.overlap) }) &&
		(holdsAll(bundle, in.source.CAs) || !ledger.IsIn(bundle))
	if !overdue || in.clients.watchFailing() {
		known.overdueSince = time.Time{}
		return false
	}
	known.overdueSince = cmp.Or(known.overdueSince, now)
	return now.Sub(known.overdueSince) >= in.clients.settle+takeoverAfter
}

// othersMayServe says whether replicas that are not late could still serve under
// ca, as they do for as long as its successor is refused. A new replica cannot
// tell which CA that is.
func (in *injector) othersMayServe(ca *x509.Certificate, now time.Time) bool {
	switching := in.switchedBy.IsZero() || now.Before(in.switchedBy)
	return switching && (in.switchedFrom == nil || slices.ContainsFunc(in.switchedFrom, ca.Equal))
}

// needs says whether this replica's source has ca, or a chain that only ca verifies.
func (in *injector) needs(ca *x509.Certificate, chains [][]*x509.Certificate, now time.Time) bool {
	return slices.ContainsFunc(in.source.CAs, ca.Equal) || slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool {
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
	case len(leaf.DNSNames) > 0 && trust.Covers(leaf, leaf.DNSNames[0]):
		return leaf.DNSNames[0]
	case len(leaf.IPAddresses) > 0:
		return leaf.IPAddresses[0].String()
	default:
		return ""
	}
}

func sameCAs(a, b []*x509.Certificate) bool { return holdsAll(a, b) && holdsAll(b, a) }

func holdsAll(cas, wanted []*x509.Certificate) bool {
	return !slices.ContainsFunc(wanted, func(ca *x509.Certificate) bool { return !slices.ContainsFunc(cas, ca.Equal) })
}
