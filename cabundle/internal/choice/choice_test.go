package choice_test

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/cabundle/internal/choice"
	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

const (
	host   = "hook.example.test"
	settle = 10 * time.Second
)

type (
	cert    = *testcerts.Cert
	targets = []*target.Object
	reasons = []provider.Reason
)

// A row changes what it sets, after its wait, and checks what it sets.
type row struct {
	after   time.Duration
	source  cert
	ca      cert
	targets targets
	// inject says that Inject is on, and dropped that it reports a pending removal.
	inject  bool
	dropped cert
	// unwritable is the name of a target to which its writes fail.
	unwritable string

	serves  cert
	reasons reasons
	ready   bool
	unready string
}

// A replica steps only when something changes, or at the time that it asked for.
type replica struct {
	guard      choice.Guard
	view       choice.View
	now, again time.Time
	result     engine.Result
	outcome    choice.Outcome
}

func (r *replica) step() { r.result, r.outcome, r.again = r.guard.Step(r.view, r.now) }

func (r *replica) wait(d time.Duration) {
	end := r.now.Add(d)
	for !r.again.IsZero() && !r.again.After(end) {
		r.now = r.again
		r.step()
	}
	r.now = end
}

func sourceOf(ca cert, leaves ...cert) *serving.Set {
	var source serving.Set
	if ca != nil {
		source.Trust = serving.NewTrust([]*x509.Certificate{ca.X509})
	}
	for i, leaf := range leaves {
		pair := leaf.TLS()
		c := serving.NewCert(&pair, leaf.Chain, fmt.Sprint("pair ", i))
		c.Path = c.Path.To(source.Trust.CAs)
		source.Certs = append(source.Certs, c)
	}
	return &source
}

var start = time.Now().Truncate(time.Second)

func newReplica() *replica {
	return &replica{guard: choice.Guard{Settle: settle, Verifier: &trust.Cache{}}, now: start}
}

func play(t *testing.T, rows ...row) *replica {
	t.Helper()
	r := newReplica()
	for i, row := range rows {
		r.wait(row.after)
		if row.source != nil {
			r.view.Source = sourceOf(row.ca, row.source)
		}
		if row.targets != nil {
			r.view.Objects, r.view.Inject = named(row.targets), nil
			if row.inject || row.dropped != nil || row.unwritable != "" {
				r.view.Inject = &choice.InjectStatus{WriteErrs: map[string]error{row.unwritable: errors.New("denied")}}
			}
		}
		if row.dropped != nil {
			r.view.Inject.PendingRemoval = []*x509.Certificate{row.dropped.X509}
		}
		if row.source != nil || row.targets != nil {
			r.step()
		}
		if row.serves != nil {
			require.Len(t, r.result.Certs, 1, "row %d", i)
			require.True(t, row.serves.X509.Equal(r.result.Certs[0].Chain[0]), "row %d serves another certificate: %v", i, r.result.Conditions)
		}
		if row.reasons != nil {
			got := reasons{}
			for _, c := range r.result.Conditions {
				got = append(got, c.Reason)
			}
			require.Equal(t, row.reasons, got, "row %d", i)
		}
		if row.ready {
			require.NoError(t, r.result.NotReady, "row %d", i)
		} else if row.unready != "" {
			require.ErrorContains(t, r.result.NotReady, row.unready, "row %d", i)
			require.True(t, r.result.Certs[0].Priority.Unready, "row %d", i)
		}
	}
	return r
}

// named returns copies of list that are called Hooks/0, Hooks/1 and so on.
func named(list targets) (all targets) {
	for i, o := range list {
		renamed := *o
		renamed.Spec = target.Named("Hooks", fmt.Sprint(i))
		if o.Spec.Optional() {
			renamed.Spec = renamed.Spec.AsOptional()
		}
		all = append(all, &renamed)
	}
	return all
}

func holding(cas ...cert) *target.Object {
	return &target.Object{Exists: true, Bundles: []target.Bundle{target.NewBundle("", host, testcerts.Bundle(cas...))}}
}

func missing() *target.Object { return &target.Object{} }

func unreadable(err error) *target.Object { return &target.Object{ReadErr: err} }

func optional(o *target.Object) *target.Object {
	o.Spec = o.Spec.AsOptional()
	return o
}

func neverCalled(o *target.Object) *target.Object {
	o.Bundles[0].NeverCalled = "it has no rules"
	return o
}

func forSecondHost(o *target.Object) *target.Object {
	o.Bundles[0].Host = "second.test"
	return o
}

// withOther adds an entry for another host, whose bundle has ca.
func withOther(o *target.Object, ca cert) *target.Object {
	o.Bundles = append(o.Bundles, target.NewBundle("second", "second.test", ca.CertPEM()))
	return o
}

var (
	// The CAs share a name, so only their keys tell them apart.
	a, b, c             = testcerts.NewCA("same name"), testcerts.NewCA("same name"), testcerts.NewCA("same name")
	leafA, leafB, leafC = a.Leaf(host), b.Leaf(host), c.Leaf(host)
	awaiting, refuses   = provider.ReasonAwaitingTrust, provider.ReasonTargetRefuses
)

func issuedAt(ca cert, offset time.Duration) cert {
	return ca.Issue(testcerts.Spec{Hosts: []string{host}, NotBefore: start.Add(offset)})
}

func TestChoice(t *testing.T) {
	fresh, fresher := issuedAt(a, time.Minute), issuedAt(a, time.Minute+time.Second)
	secondA, renewedA := a.Leaf(host), a.Reissue(a, func(ca *x509.Certificate) { ca.NotBefore = start.Add(time.Minute) })
	brief := testcerts.NewCAFrom(testcerts.Spec{CommonName: "brief", NotAfter: start.Add(time.Hour)})
	for name, rows := range map[string][]row{
		"waits until the last target has held the CA for Settle, even an optional one": {
			{source: leafA, targets: targets{holding(a), optional(holding(a))}},
			{after: time.Minute, source: leafB, targets: targets{holding(a, b), optional(holding(a))}, serves: leafA, reasons: reasons{awaiting}},
			{after: time.Minute, targets: targets{holding(a, b), optional(holding(b, a))}},
			{after: settle - 1, serves: leafA},
			{after: 1, serves: leafB, reasons: reasons{}},
		},
		"does not wait for a target that is never called": {
			{source: leafA, targets: targets{holding(a), neverCalled(holding(a))}},
			{after: time.Minute, source: leafB, targets: targets{holding(a, b), neverCalled(holding(a))}},
			{after: settle, serves: leafB, reasons: reasons{provider.ReasonTargetUnusable}},
		},
		"waits for a target that cannot be written only if that is required": {
			{source: leafA, targets: targets{holding(a), holding(a)}},
			{after: time.Minute, source: leafB, targets: targets{holding(a, b), holding(a)}, unwritable: "Hooks/1"},
			{after: time.Hour, serves: leafA},
			{targets: targets{holding(a, b), optional(holding(a))}, unwritable: "Hooks/1", serves: leafB, reasons: reasons{provider.ReasonTargetFailed, refuses}},
		},
		"starts Settle again for a CA that went and came back": {
			{source: leafA, targets: targets{holding(a)}},
			{after: time.Minute, source: leafB, targets: targets{holding(a, b)}},
			{after: settle - 1, targets: targets{holding(a)}, serves: leafA},
			{after: settle - 1, targets: targets{holding(a, b)}, serves: leafA},
			{after: settle - 1, serves: leafA},
		},
		"waits even if its first CA has only just come": {
			{source: leafA, targets: targets{holding(c)}},
			{targets: targets{holding(c, a)}},
			{after: trust.Moment, source: leafB, targets: targets{holding(c, a, b)}, serves: leafA},
		},
		"follows a replaced bundle at once, both ways": {
			{source: leafA, targets: targets{holding(a)}},
			{source: leafB, targets: targets{holding(b)}, serves: leafB},
			{after: time.Hour, targets: targets{holding(a)}, serves: leafA},
		},
		"goes by the most targets, then by age": {
			{source: leafA, targets: targets{holding(a)}}, {source: leafB}, {source: leafC},
			{targets: targets{holding(a), holding(a), holding(b)}, serves: leafA},
			{targets: targets{holding(a), holding(), holding(b)}, serves: leafB},
			{targets: targets{holding(), optional(holding(b))}, serves: leafB},
			{targets: targets{holding()}, serves: leafC},
		},
		"still waits while another target is missing": {
			{source: leafA, targets: targets{holding(a)}},
			{after: time.Minute, source: leafB, targets: targets{holding(a, b), missing()}, serves: leafA},
		},
		"still waits while another target refuses everything": {
			{source: leafA, targets: targets{holding(a), holding(c)}},
			{after: time.Minute, source: leafB, targets: targets{holding(a, b), holding(c)}, serves: leafA, reasons: reasons{awaiting, refuses}},
			{after: settle - 1, serves: leafA},
			{after: 1, serves: leafB},
		},
		"waits until a renewal has been valid for Settle": {
			{source: leafA, targets: targets{holding(a)}},
			{after: time.Minute, source: fresh, serves: leafA, reasons: reasons{awaiting}},
			{after: settle - 1, serves: leafA},
			{after: 1, serves: fresh, reasons: reasons{}},
		},
		"keeps a young certificate before a younger one, and takes that if it must": {
			{after: time.Minute, source: fresh, targets: targets{holding(a)}, serves: fresh},
			{after: time.Second, source: fresher, serves: fresh},
			{after: settle, serves: fresher},
		},
		"does not go back when a renewed CA makes all of them young": {
			{source: leafA, targets: targets{holding(a)}},
			{source: secondA, serves: secondA},
			{after: time.Minute, targets: targets{holding(renewedA)}, serves: secondA, reasons: reasons{}},
		},
		"notices with no event that a CA has expired": {
			{source: brief.Leaf(host), targets: targets{holding(brief)}},
			{after: time.Hour, reasons: reasons{}},
			{after: 1, reasons: reasons{refuses}, ready: true},
		},
		"does not move to a CA that is about to be removed": {
			{source: leafB, targets: targets{holding(a, b)}},
			{after: time.Minute, source: leafA, targets: targets{holding(a, b)}, dropped: a, serves: leafB},
			{targets: targets{holding(a, b)}, serves: leafA},
			{targets: targets{holding(a, b)}, dropped: a, serves: leafA},
		},
		"is silent about what Inject cures": {
			{source: leafA, ca: a, targets: targets{holding()}, inject: true, reasons: reasons{}, unready: "the bundle is empty"},
			{targets: targets{holding(a)}, inject: true},
			{after: time.Minute, source: leafB, ca: b, serves: leafA, reasons: reasons{}},
			{targets: targets{holding(a, b)}, inject: true, serves: leafA, reasons: reasons{}},
		},
		"but not about what it cannot": {
			{source: leafA, ca: a, targets: targets{holding(a)}, inject: true},
			{after: time.Minute, source: leafB, ca: c, serves: leafA, reasons: reasons{awaiting}},
			{source: a.Leaf("other.test"), ca: a, serves: leafA, reasons: reasons{awaiting}},
		},
	} {
		t.Run(name, func(t *testing.T) { play(t, rows...) })
	}
}

func TestReadiness(t *testing.T) {
	for name, rows := range map[string][]row{
		"needs more than a glimpse, and is never lost": {
			{source: leafA, targets: targets{holding(b)}, unready: "unknown authority"},
			{after: time.Minute, targets: targets{holding(a)}},
			{after: trust.Moment - 1, targets: targets{holding(b)}},
			{after: trust.Moment - 1, targets: targets{holding(a)}},
			{after: trust.Moment - 1, unready: "only just"},
			{after: 1, ready: true},
			{targets: targets{holding(b)}, ready: true},
		},
		"waits for an entry that refuses only the name": {
			{source: leafA, targets: targets{withOther(holding(a), a)}},
			{after: time.Hour, unready: `Hooks/0 (entry "second") trusts this server's CA, but calls "second.test", which the certificate does not cover: add that name or, if it is another server's, list this server's entries with Target.Entries`},
		},
		"and for a whole object that does": {
			{source: leafA, targets: targets{holding(a), forSecondHost(holding(a))}},
			{after: time.Hour, unready: "Hooks/1 trusts this server's CA"},
			{targets: targets{holding(a), neverCalled(forSecondHost(holding(a)))}},
			{after: trust.Moment, ready: true},
		},
		"waits only for what can call the server": {
			{source: leafA, targets: targets{holding(a), missing(), neverCalled(holding()), forSecondHost(holding(b)), optional(unreadable(errors.New("denied")))}},
			{after: trust.Moment, ready: true},
		},
		"which an optional target can, and one that has not been read may": {
			{source: leafA, targets: targets{holding(a), optional(holding(b))}},
			{after: time.Hour, unready: "Hooks/1 would refuse"},
			{targets: targets{holding(a), optional(unreadable(target.ErrUnread))}},
			{after: time.Hour, unready: "Hooks/1: it has not been read yet"},
			{targets: targets{holding(a), unreadable(errors.New("denied"))}},
			{after: time.Hour, unready: "Hooks/1: denied"},
		},
		"needs an entry in some required target, called or not": {
			{source: leafA, targets: targets{missing(), forSecondHost(holding(b)), optional(holding(a))}},
			{after: time.Hour, unready: "no required target has an entry for this server: Hooks/0 does not exist"},
			{targets: targets{missing(), neverCalled(holding())}, ready: true},
		},
		"but not for one with another CA, or one that comes later": {
			{source: leafA, targets: targets{withOther(holding(a), b)}},
			{after: trust.Moment, ready: true},
			{targets: targets{withOther(holding(a), a)}, ready: true},
		},
		"waits while its only CA is about to be removed": {
			{source: leafA, targets: targets{holding(a)}, dropped: a},
			{after: time.Hour, unready: "marked for removal"},
			{targets: targets{holding(a)}},
			{after: trust.Moment, ready: true},
		},
	} {
		t.Run(name, func(t *testing.T) { play(t, rows...) })
	}
}

func TestEachCertificateIsJudgedByTheEntriesForItsHost(t *testing.T) {
	r, second := newReplica(), forSecondHost(holding(b))
	r.view = choice.View{Source: sourceOf(nil, leafB, leafA, b.Leaf("second.test")), Objects: named(targets{holding(a), second})}
	r.step()
	r.wait(trust.Moment)
	require.NoError(t, r.result.NotReady)
	assert.Empty(t, r.result.Conditions)
	assert.Less(t, r.result.Certs[1].Priority.Preference, r.result.Certs[0].Priority.Preference)
}

func TestDatesFollowTheTargetThatEndsFirst(t *testing.T) {
	stale := a.Reissue(a, func(ca *x509.Certificate) { ca.NotAfter = start.Add(time.Hour) })
	r := play(t, row{source: leafA, ca: a, targets: targets{holding(a), holding(stale), holding(stale, a)}})
	assert.Equal(t, stale.X509.NotAfter, r.result.Certs[0].Path.Dates.Chain.NotAfter)
}

func TestOutcomeHasTheCAOfWhatIsServed(t *testing.T) {
	out := play(t, row{source: leafA, ca: a, targets: targets{holding(a)}}, row{source: leafB, ca: b}).outcome
	assert.Equal(t, choice.Outcome{
		Targets: out.Targets,
		CAs:     []*x509.Certificate{b.X509}, Chains: [][]*x509.Certificate{leafB.Chain},
		ServedCAs: []*x509.Certificate{a.X509}, Served: [][]*x509.Certificate{leafA.Chain}, Accepted: true,
	}, out)
}

func TestOutcomeIsAcceptedOnlyOnEvidence(t *testing.T) {
	accepted := func(list ...*target.Object) bool { return play(t, row{source: leafA, targets: list}).outcome.Accepted }
	assert.True(t, accepted(holding(a), missing(), neverCalled(holding(b))))
	assert.True(t, accepted(missing(), neverCalled(holding(a))))
	assert.False(t, accepted(holding(a), optional(holding(b))))
	assert.False(t, accepted(neverCalled(holding(b))))
	assert.False(t, accepted(missing()))
}

func TestSelfSignedRenewalIsInjectedBesideOtherCAs(t *testing.T) {
	spec := testcerts.Spec{Hosts: []string{host}}
	old, renewed := testcerts.SelfSigned(spec), testcerts.SelfSigned(spec)
	out := play(t,
		row{source: old, ca: c, targets: targets{holding(c, old)}, inject: true},
		row{after: time.Minute, source: renewed, ca: c, serves: old, reasons: reasons{}},
	).outcome
	assert.True(t, slices.ContainsFunc(out.CAs, renewed.X509.Equal), "it is held back in silence, so Inject must add it")
}

func TestPreferredCertificateYieldsToAFallbackWithAWarning(t *testing.T) {
	var inject *choice.InjectStatus
	conditions := func(preferred, fallback cert, list ...*target.Object) (got reasons) {
		r := newReplica()
		r.view = choice.View{Source: sourceOf(b, preferred, fallback), Objects: named(list), Inject: inject}
		r.view.Source.Certs[1].Priority.Order = 1
		r.step()
		for _, c := range r.result.Conditions {
			got = append(got, c.Reason)
		}
		return got
	}
	second := forSecondHost(holding(a))

	assert.Equal(t, reasons{awaiting}, conditions(leafB, leafA, holding(a)))
	assert.Empty(t, conditions(leafA, leafB, holding(a)), "the fallback is not needed")
	assert.Equal(t, reasons{refuses}, conditions(leafB, a.Leaf("second.test"), holding(a), second), "nothing takes its place")

	inject = &choice.InjectStatus{}
	assert.Equal(t, reasons{awaiting}, conditions(leafC, leafA, holding(a, b)))
	assert.Empty(t, conditions(leafB, leafA, holding(a)), "Inject cures it")
}
