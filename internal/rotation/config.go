// Package rotation decides what a replica of the rotator does next. It does no
// I/O and reads no clock: [Decide] is given the settings, what was read ([View]),
// what this replica has seen since when ([Memory]), and the time.
//
// The invariant that it keeps: whatever a replica may be serving verifies
// against every target's bundle, for replicas less than Overlap behind,
// emergencies aside.
package rotation

import (
	"crypto/x509"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/kube/target"
)

const (
	// Backdate is how long before their issuance certificates become valid,
	// and so how wrong a clock may be.
	Backdate = time.Hour

	day = 24 * time.Hour
	// adoptedLeafLifetime keeps a cert-controller that still runs from
	// replacing our leaf, as it does any with under 90 days left.
	adoptedLeafLifetime = 365 * day
	// adoptionQuiet gives cert-controller's replicas time to go. They replace
	// any CA but their own.
	adoptionQuiet = day

	// kubeletSync is how long the kubelet may take to update a mounted Secret, with a margin.
	kubeletSync = 2 * time.Minute

	// overdue is how late a step of a rotation may be before that is reported.
	overdue = time.Minute

	// deletionPause lets the rest of an uninstall land before a restore.
	deletionPause = 250 * time.Millisecond
	// restoreWait is how long a replica that cannot restore a lost Secret leaves
	// for one that can. adoptedRestoreWait applies if the only trace is a CA that
	// may or may not have been ours; it must not spoil a cold start.
	restoreWait        = 3 * time.Second
	adoptedRestoreWait = 500 * time.Millisecond
)

// Config is one replica's settings, with defaults filled in.
type Config struct {
	// Main is kept in the CA's own Secret, and each of Extras in another.
	Main    Subject
	Extras  []Subject
	Targets []target.Spec

	CALifetime, LeafLifetime, Settle, Overlap time.Duration
	// ReadyAfter is how long the targets must accept a new replica before it is ready.
	ReadyAfter time.Duration
	// RSABits selects RSA keys; zero means ECDSA P-256.
	RSABits int
	// OnlyECDSA rules out the RSA key that a successor of cert-controller's CA gets.
	OnlyECDSA bool

	Labels, Annotations map[string]string
	Owner               *metav1.OwnerReference
}

// A Subject is what one certificate must say, and where it is kept.
type Subject struct {
	Secret        types.NamespacedName
	CommonName    string
	Organizations []string
	// Hosts are lower-case DNS names and canonical IP addresses.
	Hosts  []string
	Usages []x509.ExtKeyUsage
}

// name is how findings refer to the Secret.
func (s Subject) name() string { return "secret " + s.Secret.String() }

// Time is a reading of both of a replica's clocks.
type Time struct {
	// Wall is compared with certificates' dates.
	Wall time.Time
	// Mono counts from any fixed moment. Waits are measured with it.
	Mono time.Duration
}
