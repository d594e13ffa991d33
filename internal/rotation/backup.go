package rotation

import (
	"crypto/x509"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/adopt"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/stopwatch"
)

// A backup is this replica's copy of the Secrets, and what it needs to know whether that copy may be restored.
type backup struct {
	// main is the last version of the CA's Secret that was Managed, or nil.
	main *format.Secret
	// extras has, by index, the last version of each extra Secret that had a certificate.
	extras map[int]*corev1.Secret

	// notNewer are the CAs with our subject that are known to be no newer than main.
	// Another cluster's may be among them, whatever its generation.
	notNewer []*x509.Certificate
	// generation is the highest that main or any of those CAs has had.
	generation int

	// lost runs while the CA's Secret is not Managed.
	lost stopwatch.Stopwatch
	// extrasAbsent runs, by index, while an extra Secret does not exist.
	extrasAbsent stopwatch.Set[int]
	// sawLoss is set once a Managed Secret has been seen to go.
	sawLoss bool
	// sawTarget is set once a required target has been seen to exist.
	sawTarget bool
}

func (b *backup) update(in *input, elapsed time.Duration) {
	b.lost = b.lost.Advance(in.state == nil, elapsed)
	switch in.main.Status {
	case adopt.Managed:
		b.updateMain(in)
	case adopt.Absent, adopt.OldCopy, adopt.Adoptable, adopt.Incomplete:
		b.sawLoss = b.sawLoss || b.main != nil
	case adopt.ReadOnly:
		// The Secret is someone else's to fill now, and so to restore.
		b.main = nil
	case adopt.Foreign, adopt.Unreadable:
		// Foreign content may be a mistake, after which a restore is wanted.
	}

	extras := map[int]*corev1.Secret{}
	maps.Copy(extras, b.extras)
	var absent []int
	for i, extra := range in.extras {
		if extra.Status == adopt.Absent {
			absent = append(absent, i)
		} else if extra.IsWritable() && extra.Leaf != nil {
			extras[i] = extra.Object
		}
	}
	b.extras = extras
	b.extrasAbsent = b.extrasAbsent.Advance(absent, elapsed)

	for _, t := range in.targets.all {
		if t.Exists && !t.Spec.Optional() {
			b.sawTarget = true
		}
	}
}

func (b *backup) updateMain(in *input) {
	if in.state.Leaf == nil && b.main != nil && in.state.HasSignerOf(b.main.State) {
		return // The older version still has the leaf.
	}
	b.main = in.main.Secret.Secret

	// A target's CAs are no newer than the Secret only if the Secret was read after it.
	seen := in.main.CAs
	if !in.unconfirmed {
		seen = slices.Concat(in.targets.cas, in.main.CAs)
	}
	if !in.unconfirmed && !in.targets.anyUnread() {
		b.notNewer = nil
	}
	b.notNewer = trust.Union(b.notNewer, trust.Filter(seen, in.naming.IsOwn))
	b.generation = max(b.generation, in.state.Generation, in.naming.Newest(b.notNewer))
}

// latestState falls back on the backup, so that metrics outlast an outage. It may be nil.
func (b *backup) latestState(in *input) *format.State {
	if in.state == nil && b.main != nil {
		return b.main.State
	}
	return in.state
}

// lostCRLs returns the remembered ca.crl as data to write, if the Secret has lost that.
// A restore without it would lift its revocations in silence.
func (b *backup) lostCRLs(in *input) map[string][]byte {
	if b.main == nil || len(in.base.Data[format.KeyCRLs]) > 0 {
		return nil
	}
	crls := b.main.Object.Data[format.KeyCRLs]
	if len(crls) == 0 {
		return nil
	}
	return map[string][]byte{format.KeyCRLs: crls}
}

// nextGeneration is above that of every CA of ours that the Secret, a target or this replica knows.
func (b *backup) nextGeneration(in *input) int {
	return 1 + max(in.main.History.Generation, in.naming.Newest(in.main.CAs), in.naming.Newest(in.targets.cas), b.generation)
}

// isStale says whether other replicas have moved on from the backup. To restore it
// could then bring back a CA that an emergency has retired.
func (b *backup) isStale(in *input) bool {
	s := b.main.State
	unseen := trust.Without(slices.Concat(in.targets.cas, in.main.CAs), b.notNewer)
	if max(in.naming.Newest(unseen), in.main.History.Generation) > s.Generation {
		return true
	}

	// The CA that the backup has as staged may have been promoted since, and its
	// predecessor pruned.
	current := trust.Union(s.Signer.Certs(), s.Previous)
	if s.Next == nil || len(current) == 0 {
		return false
	}
	showsPrune := func(cas []*x509.Certificate) bool {
		return trust.Contains(cas, s.Next.Cert()) && !trust.Contains(cas, current[0])
	}
	return in.main.History.IsRetired(current[0]) || in.targets.anyBundle(showsPrune)
}

// isUninstalled is true once the required targets have been seen, and are all gone.
func (b *backup) isUninstalled(in *input) bool {
	for _, t := range in.targets.all {
		mayExist := t.Exists || t.ReadErr != nil
		if mayExist && !t.Spec.Optional() {
			return false
		}
	}
	return b.sawTarget
}
