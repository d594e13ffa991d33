package rotation

import (
	"crypto/x509"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation/format"
)

// planBundles returns, for each target, the patch after which our bundles hold the
// published CAs and none of our obsolete ones. It also returns how soon time alone could
// make another CA obsolete, or zero.
func planBundles(in *input, o *orphans) ([]*BundleWrite, time.Duration) {
	s := in.state
	published := s.Published()
	writes := make([]*BundleWrite, len(in.targets.all))
	for i := range in.targets.all {
		t := &in.targets.all[i]
		var changes []target.Change
		for _, bundle := range t.Ours {
			mustGo := func(ca *x509.Certificate) bool { return isObsolete(in, o, ca, t.Spec, bundle) }
			changes = append(changes, target.Merge([]target.Bundle{bundle}, published, mustGo)...)
		}
		if len(changes) > 0 {
			message := fmt.Sprintf("Updated the CA bundle of %s (generation %d, %s)", t.Spec, s.Generation, s.Phase())
			writes[i] = &BundleWrite{Notice: Notice{ReasonInjected, message}, ResourceVersion: t.ResourceVersion, Changes: changes}
		}
	}
	return writes, o.untilRemovable(in)
}

// isObsolete says whether ca, which the Secret does not publish, is ours to remove from a bundle.
// A bundle is shared if other servers may rely on it too.
func isObsolete(in *input, o *orphans, ca *x509.Certificate, spec target.Spec, bundle target.Bundle) bool {
	s := in.state
	if in.naming.IsAdopted(ca) {
		// An adopted CA may sign for other servers too, as a company's root does.
		if !s.IsRetired(ca) {
			return false
		}
		return !in.targets.isShared(bundle) || s.Ledger.MayRemove(ca, format.BundleID(spec, bundle))
	}
	if s.IsRetired(ca) || o.isRemovable(in, ca) {
		return true
	}
	// A CA with our subject may be another cluster's, but once it has expired it is of
	// no use to the callers of this server.
	hasExpired := in.now.After(ca.NotAfter) && !in.clockIsWrong
	return hasExpired && !in.targets.isShared(bundle)
}
