// Package adopt judges a Secret that may be filled already: whose it is, whether the
// rotator may write it, and whether the certificate in it is worth keeping. Its rule is
// that a key is overwritten only on evidence that it is this server's.
package adopt

import (
	"crypto/x509"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
)

// A Status is the one thing that a Secret is found to be.
type Status int

// The statuses. Only the CA's Secret can be OldCopy, Adoptable or Incomplete.
const (
	// Unreadable means that nothing is known of the Secret now, not even that it is absent.
	Unreadable Status = iota
	// Absent means that the Secret does not exist.
	Absent
	// Foreign means that it holds something which is not known to be this server's.
	// Usually the Secret's name is wrong.
	Foreign
	// ReadOnly means that it is this server's, but that another issuer or a newer
	// release fills it, or that it is immutable. It is served, and not written.
	ReadOnly
	// OldCopy means that it would bring back a retired CA, as when a backup is applied.
	OldCopy
	// Adoptable means that someone has put a CA and its key there, as cert-controller does.
	Adoptable
	// Incomplete means that it is empty or damaged, or has a certificate without its CA's key.
	Incomplete
	// Managed means that it is as a rotator keeps it.
	Managed
)

// A Secret is what was last read, with the judgement on it.
type Secret struct {
	*format.Secret
	Status Status
	// Refusal says why the content must not be written, or is nil.
	Refusal error
}

// IsWritable says whether the Secret's present content is known, and may be replaced.
func (s Secret) IsWritable() bool { return s.Status != Unreadable && s.Refusal == nil }

// A Judge has the settings by which one replica knows what is its server's.
type Judge struct {
	Naming format.Naming
	// Subjects are those of the main certificate and of the extra ones.
	Subjects []issue.Subject
	// Owner is the configured owner of the Secrets, or nil.
	Owner *metav1.OwnerReference
}

// Main judges the CA's Secret. remembered is its last version that this replica saw to
// be Managed, or nil, and objects are the targets' objects.
func (j Judge) Main(s *format.Secret, remembered *format.Secret, objects []*target.Object) Secret {
	if s.Object == nil {
		return Secret{Secret: s, Status: Absent}
	}
	if s.VersionErr != nil {
		return Secret{Secret: s, Status: ReadOnly, Refusal: s.VersionErr}
	}

	known := evidence{cas: trust.Filter(s.CAs, func(ca *x509.Certificate) bool { return slices.Contains(s.Named, trust.Fingerprint(ca)) })}
	if remembered != nil {
		known.before = remembered.Object.Data
	}
	judged := refuseIf(s, j.checkContent(s, known), format.CheckWritable(s.Object, s.HasForeignLeaf(), j.Owner))
	if judged.Refusal != nil {
		return judged
	}

	cas := j.casInUse(s)
	if j.isOldCopy(s, cas, remembered, objects) {
		return Secret{Secret: s, Status: OldCopy}
	}
	if err := checkNotRevoked(s, cas); err != nil {
		return Secret{Secret: s, Status: Foreign, Refusal: err}
	}
	switch {
	case s.Recorded:
		return Secret{Secret: s, Status: Managed}
	case j.hasNewCA(s, remembered):
		return Secret{Secret: s, Status: Adoptable}
	default:
		return Secret{Secret: s, Status: Incomplete}
	}
}

// Extra judges the Secret of an extra certificate. remembered is its last version that
// had a certificate, or nil, and published are the CAs that the CA's Secret publishes.
func (j Judge) Extra(s *format.Secret, remembered *corev1.Secret, published []*x509.Certificate) Secret {
	if s.Object == nil {
		return Secret{Secret: s, Status: Absent}
	}

	// An adopted CA may sign for other servers too, so its signature is evidence only
	// in a Secret that a rotator has written.
	known := evidence{cas: trust.Filter(published, j.Naming.IsOwn)}
	isOurWrite := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == target.FieldManager }
	if slices.ContainsFunc(s.Object.ManagedFields, isOurWrite) {
		known.cas = published
	}
	if remembered != nil {
		known.before = remembered.Data
	}

	hasForeignLeaf := s.HasForeignLeaf() && !slices.ContainsFunc(published, s.LeafIsFrom)
	notWritable := format.CheckWritable(s.Object, hasForeignLeaf, j.Owner)
	hasCA := len(s.Object.Data[format.KeyCAKey]) > 0 || len(s.Object.Data[format.KeyRecord]) > 0
	if notWritable == nil && hasCA {
		notWritable = fmt.Errorf("it holds a CA of its own (%s or %s): choose another name", format.KeyCAKey, format.KeyRecord)
	}

	judged := refuseIf(s, j.checkContent(s, known), notWritable)
	if judged.Status == Foreign {
		// Someone else's certificate is neither served nor waited for.
		withoutLeaf := *s
		withoutLeaf.Leaf = nil
		judged.Secret = &withoutLeaf
	}
	return judged
}

// refuseIf gives both causes if there are two, so that curing one does not only reveal the other.
func refuseIf(s *format.Secret, foreignContent, notWritable error) Secret {
	switch {
	case foreignContent != nil && notWritable != nil:
		return Secret{Secret: s, Status: Foreign, Refusal: fmt.Errorf("%w; besides, %w", notWritable, foreignContent)}
	case foreignContent != nil:
		return Secret{Secret: s, Status: Foreign, Refusal: foreignContent}
	case notWritable != nil:
		return Secret{Secret: s, Status: ReadOnly, Refusal: notWritable}
	default:
		return Secret{Secret: s, Status: Managed}
	}
}

// hasNewCA says whether s holds someone else's CA with its key, other than one that
// was adopted before and has only lost its record.
func (j Judge) hasNewCA(s, remembered *format.Secret) bool {
	if s.State == nil || j.Naming.IsOwn(s.State.Signer.Cert()) {
		return false
	}
	return remembered == nil || !s.State.HasSignerOf(remembered.State)
}
