package rotation_test

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
)

// maxOwnCAs is generous, since each loss of the Secret may leave CAs behind for
// Overlap. A leak would pass it within a run.
const maxOwnCAs = 8

// An oracle watches a simulation from outside, and fails it when a promise is broken.
type oracle struct {
	*simulation
	config *rotation.Config
	checks int64

	seen   *corev1.Secret
	stored *format.Secret
	// everStored has each leaf that the CA's Secret has held.
	everStored map[string]bool
	// retired CAs were dropped by a prune, and gone ones have left every target too.
	published     []*x509.Certificate
	retired, gone map[string]bool

	// cameBack is the adopted CA, once its issuer has applied it again.
	cameBack *x509.Certificate

	// strays first reached a bundle when the Secret no longer had them, by a patch
	// that outlived it. They may be taken for another cluster's, and then stay.
	strays map[string]bool
	// copied are other clusters' CAs, by target, which only a loss of the Secret puts in doubt.
	copied map[int]*x509.Certificate

	// history has each target's versions, for an API server that lags.
	history [][]version
	// A wiped bundle or an emergency suspends the invariant.
	wiped, suspended bool
	verified         map[verification]time.Time
}

type version struct {
	object *target.Object
	since  time.Duration
}

type verification struct {
	chain  *format.KeyPair
	bundle *target.Object
}

func newOracle(s *simulation) *oracle {
	config := simulatedConfig()
	return &oracle{
		simulation: s, config: config, stored: config.ReadMain(nil), history: make([][]version, len(s.targets)),
		strays: map[string]bool{}, copied: map[int]*x509.Certificate{},
		everStored: map[string]bool{}, retired: map[string]bool{}, gone: map[string]bool{}, verified: map[verification]time.Time{},
	}
}

func (o *oracle) ours(cas []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(cas), func(ca *x509.Certificate) bool {
		return !strings.HasPrefix(ca.Subject.CommonName, "livecert") || o.strays[ca.Subject.String()]
	})
}

func names(cas []*x509.Certificate) (out []string) {
	for _, ca := range cas {
		out = append(out, strings.TrimPrefix(ca.Subject.CommonName, "livecert CA "))
	}
	return out
}

func (o *oracle) describe() string {
	stored := o.stored
	phase := "lost"
	if stored.Recorded {
		phase = string(stored.State.Phase())
	}
	return fmt.Sprintf("Secret %s %q, targets %q %q", phase, names(stored.CAs), names(o.bundle(0)), names(o.bundle(1)))
}

// copyIn replaces the CA that was last copied into a bundle.
func (o *oracle) copyIn(i int, ca *x509.Certificate) {
	kept := slices.DeleteFunc(slices.Clone(o.bundle(i)), func(old *x509.Certificate) bool { return strings.HasPrefix(old.Subject.CommonName, "other") })
	o.setBundle(i, pemread.EncodeCertificates(append(kept, ca)...))
	o.copied[i] = ca
}

// forgetLost makes strays of the CAs that only the ledger showed to be ours.
func (o *oracle) forgetLost() {
	for subject := range o.strays {
		if !o.retired[subject] && !slices.ContainsFunc(o.published, func(ca *x509.Certificate) bool { return ca.Subject.String() == subject }) {
			o.strays[subject] = true
		}
	}
	// The list of retired CAs goes with a Secret that no replica remembers.
	for _, ca := range slices.Concat(o.bundle(0), o.bundle(1)) {
		if subject := ca.Subject.String(); o.retired[subject] && o.stored.Recorded && !o.stored.State.IsRetired(ca) {
			o.strays[subject] = true
		}
	}
}

// isSearching says whether the Secret shows that it was lost with no replica to remember
// it. Every CA with its subject is then taken for its own.
func (o *oracle) isSearching() bool {
	if o.seen == nil {
		return false
	}
	// If the bundles already hold a returning issuer's CA, the search ends in the write that adopts it.
	justAdopted := o.cameBack != nil && o.stored.Recorded && len(o.stored.State.Retired) == 0 &&
		slices.ContainsFunc(o.published, o.cameBack.Equal) && len(o.stored.State.Ledger.Lost) > 0
	return justAdopted || bytes.Contains(o.seen.Data["livecert-ledger.json"], []byte(`"searching"`))
}

func (o *oracle) checkOthersCAs() {
	if o.wiped || o.isSearching() {
		clear(o.copied)
	}
	for i, ca := range o.copied {
		require.True(o.t, slices.ContainsFunc(o.bundle(i), ca.Equal), "another cluster's CA was removed: %s", o.describe())
	}
	if o.companyRoot != nil {
		require.True(o.t, slices.ContainsFunc(o.bundle(1), o.companyRoot.Equal), "the company's root was removed: %s", o.describe())
	}
}

func (o *oracle) check() {
	o.followSecret()
	o.followTargets()
	o.checkOthersCAs()
	o.suspended, o.wiped = o.wiped || o.stored.Recorded && o.stored.State.Emergency, false
	for i, a := range o.actors {
		served := a.memory.Served()
		if served.Leaf != nil {
			require.True(o.t, o.everStored[string(served.Leaf.Cert().Raw)], "replica %d serves a certificate that was never stored", i)
		}
		if !o.covers(a) {
			continue
		}
		for _, versions := range o.history {
			current := versions[len(versions)-1].object
			o.mustVerify(i, served.Leaf, current)
			o.mustVerify(i, served.Extras[0], current)
			// What an API server that is almost Settle behind still has.
			if then := o.elapsed - o.config.Settle + time.Millisecond; then > a.coveredSince {
				o.mustVerify(i, served.Leaf, versionAt(versions, then))
			}
		}
	}
}

// covers says whether the invariant applies to a. It does from when a is ready,
// until it falls Overlap behind or the invariant is suspended, and again once
// it has caught up.
func (o *oracle) covers(a *actor) bool {
	switch served := a.memory.Served(); {
	case !a.ready(), o.suspended, o.elapsed-a.readAt >= o.config.Overlap-o.config.Settle,
		a.skew.Abs() > format.Backdate: // Its own readiness check finds nothing in date.
		a.coveredSince = -1
	case o.disputesAdoption(a):
		a.coveredSince = -1
	case a.coveredSince < 0 && o.isCurrent(served):
		a.coveredSince = o.elapsed
	}
	return a.coveredSince >= 0
}

// disputesAdoption says whether a takes the adoption of a returning issuer's CA for an old
// copy, as it does if it saw that CA retired and the adopter did not. It then follows no
// version of the Secret, and so falls behind until its restore lands.
func (o *oracle) disputesAdoption(a *actor) bool {
	isAdopted := o.cameBack != nil && o.stored.Recorded && slices.ContainsFunc(o.published, o.cameBack.Equal)
	return isAdopted && a.plan.Main != nil && a.plan.Main.Reason == rotation.ReasonRestored
}

// isCurrent says whether served is what is stored, and its CAs have reached the targets.
func (o *oracle) isCurrent(served rotation.Served) bool {
	extra := o.secrets[extraName]
	if !o.stored.Recorded || extra == nil || served.Extras[0] == nil ||
		!bytes.Equal(served.Leaf.CertPEM, o.seen.Data["tls.crt"]) || !bytes.Equal(served.Extras[0].CertPEM, extra.Data["tls.crt"]) {
		return false
	}
	for i := range o.targets {
		for _, ca := range o.published {
			if !slices.ContainsFunc(o.bundle(i), ca.Equal) {
				return false
			}
		}
	}
	return verify(o.published, served.Extras[0].Chain, o.now()) == nil
}

func versionAt(versions []version, then time.Duration) *target.Object {
	for _, v := range slices.Backward(versions) {
		if v.since <= then {
			return v.object
		}
	}
	return versions[0].object
}

func (o *oracle) mustVerify(i int, pair *format.KeyPair, bundle *target.Object) {
	o.checks++
	// A verdict is reused for a few minutes, since only expiry could change it.
	key := verification{pair, bundle}
	if o.now().Before(o.verified[key]) {
		return
	}
	if err := verify(bundle.Bundles[0].Trusted, pair.Chain, o.now()); err != nil {
		require.Failf(o.t, "the invariant is broken", "at %s replica %d, which read at %s, serves %q from %q with %d in its chain to a bundle of %q: %v\n%s",
			o.elapsed, i, o.actors[i].readAt, pair.Cert().Subject.CommonName, pair.Cert().Issuer.CommonName, len(pair.Chain), names(bundle.Bundles[0].Trusted), err, o.describe())
	}
	o.verified[key] = o.now().Add(10 * time.Minute)
}

func (o *oracle) followSecret() {
	if secret := o.secrets[mainName]; secret != o.seen {
		o.seen, o.stored = secret, o.config.ReadMain(secret)
		if o.stored.Leaf != nil {
			o.everStored[string(o.stored.Leaf.Cert().Raw)] = true
		}
		if o.stored.Recorded {
			now := o.stored.State.Published()
			require.False(o.t, slices.ContainsFunc(now, o.stored.State.IsRetired), "a CA is both published and retired: %s", o.describe())
			for _, ca := range o.published {
				if !slices.ContainsFunc(now, ca.Equal) && o.accepted[len(o.accepted)-1] == rotation.ReasonPruned {
					o.retired[ca.Subject.String()] = true
				}
			}
			o.published = now
			for _, ca := range now {
				if o.strays[ca.Subject.String()] {
					o.strays[ca.Subject.String()] = false // It has been restored.
				}
			}
		}
	}
}

func (o *oracle) followTargets() {
	changed := false
	present := map[string]bool{}
	for i, t := range o.targets {
		if n := len(o.history[i]); n == 0 || o.history[i][n-1].object != t.object {
			o.history[i], changed = append(o.history[i], version{t.object, o.elapsed}), true
		}
	}
	if !changed {
		return
	}
	for i := range o.targets {
		require.LessOrEqual(o.t, len(o.ours(o.bundle(i))), maxOwnCAs, "the bundle grows: %s", o.describe())
		for _, ca := range o.bundle(i) {
			present[ca.Subject.String()] = true
			if _, seen := o.strays[ca.Subject.String()]; !seen {
				o.strays[ca.Subject.String()] = !o.stored.Recorded || !slices.ContainsFunc(o.published, ca.Equal)
			}
			if ca.Equal(o.cameBack) {
				continue
			}
			require.False(o.t, o.gone[ca.Subject.String()], "the pruned CA %s is back: %s", ca.Subject.CommonName, o.describe())
		}
	}
	// A prune that was undone before it reached the targets does not count.
	for subject := range o.retired {
		o.gone[subject] = !present[subject] && !slices.ContainsFunc(o.published, func(ca *x509.Certificate) bool { return ca.Subject.String() == subject })
	}
}
