package rotator

import (
	"crypto/x509"
	"net"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/cabundle"
)

// Options configures [New]. Secret and at least one name are required.
//
// Replicas may differ in their options, as they do in a rollout. A valid certificate
// is never replaced because of that, and a name that one replica lacks is added to the
// names that are there. Only a requested rotation resets them to the configured ones.
type Options struct {
	// Secret holds the CA, its key and the serving certificate. An empty namespace
	// means the pod's own.
	//
	// The Secret is created if it is absent, and filled if it is empty or has only
	// placeholders under the rotator's keys. It is taken over if it has a certificate
	// for one of the names below, under any key. A wildcard does not count, and nor
	// does a loopback name unless there is no other. A Secret with someone else's key
	// or with other data is left alone, and reported as SecretRefused, until it has the
	// annotation livecert/take-over=true. One that another issuer still manages is
	// served, and not written.
	Secret types.NamespacedName

	// Service adds the four usual names of that Service, from "name" to
	// "name.namespace.svc.cluster.local". Its namespace defaults to the Secret's.
	Service types.NamespacedName
	// Services are more of them, for one server behind several.
	Services []types.NamespacedName
	// DNSNames are more names for the certificate. One may begin with "*.".
	DNSNames []string
	// IPAddresses are the addresses by which the server is called, if any.
	IPAddresses []net.IP
	// Usages are the certificate's extended key usages: server authentication,
	// client authentication, or both. Nil means server authentication.
	Usages []x509.ExtKeyUsage

	// Targets are the objects to inject the CA into. The first readiness and each
	// rotation wait for those that exist and can call this server. One that is
	// missing, unusable or never called is a warning, and holds nothing up. So that a
	// typo shows, a pod is not first ready while no required target has an entry for
	// this server.
	Targets []cabundle.Target
	// Certificates are extra ones from the same CA, each in a Secret of its own. The
	// provider serves them too, by SNI or as client certificates.
	Certificates []Certificate

	// CALifetime is the life of a CA, which is replaced after two thirds of it. Zero
	// means 365 days, and the least is 2 seconds.
	//
	// CAs and certificates are backdated by an hour. A replica whose clock is further
	// than that from the API server's issues none, and reports ClockSkew.
	CALifetime time.Duration
	// LeafLifetime is the life of a certificate, which is renewed after two thirds of
	// it and never outlives its CA. Zero means 30 days, or a twelfth of CALifetime if
	// that is less. The least is 2 seconds. While a CA that cert-controller made still
	// signs, a certificate lasts at least a year, since that tool replaces a short one.
	LeafLifetime time.Duration
	// Settle is how long every target must have held a new CA before that CA signs. It
	// is the time that API servers get to notice a bundle. Zero means 10 seconds, or a
	// thirtieth of CALifetime if that is less.
	Settle time.Duration
	// Overlap is how long an old CA stays trusted after its last certificate was
	// replaced, and so how far a replica or a mount may lag. The old CA goes once some
	// pod has lived for that long. Zero means one hour, or a sixth of CALifetime if
	// that is less. Settle plus Overlap must be under a third of CALifetime.
	Overlap time.Duration
	// KeyType applies to the keys that this replica generates. Zero means ECDSAP256.
	// Leave it unset after a move from cert-controller: the successors of its CA then
	// get RSA keys, without which a rollback to it fails calls.
	KeyType KeyType

	// Labels are added to each Secret that lacks them. A value that is there stays.
	Labels map[string]string
	// Annotations are added in the same way.
	Annotations map[string]string
	// Owner, if set, has the Secrets in the namespace of Secret deleted with that
	// object. Once it is gone or terminating, no Secret is recreated.
	//
	// The reference is added only while the owner is alive, so that deleting it with
	// --cascade=orphan keeps the CA, and never to a Secret that holds other data too.
	// If it cannot be added, the Secret is written without it, and the rotator reports
	// OwnerNotSet. Three permissions bear on that:
	//
	//   - Without get on the owner, the reference is added only when a Secret is first
	//     filled. A deleted Secret is then recreated twice, and after that every ten
	//     minutes, since the garbage collector may be what deletes it.
	//   - Without delete on the Secret, under the OwnerReferencesPermissionEnforcement
	//     plugin (as on OpenShift), it is added only to a Secret that the rotator creates.
	//   - Without update on the owner's finalizers, that plugin refuses a reference
	//     with BlockOwnerDeletion.
	Owner *metav1.OwnerReference

	// Logger is as in [provider.Options].
	Logger logr.Logger
	// OnError is as in [provider.Options].
	OnError func(error)
}

// A Certificate is an extra certificate from the rotator's CA. Its Secret has tls.crt,
// tls.key and ca.crt, but not the CA's key, so that another workload can mount it.
//
// That ca.crt is kept equal to the main Secret's, so put any other CA or CRL there. An
// old CA stays trusted while an extra certificate may still need it. Names that are
// found in the Secret are kept only from a certificate that the rotator's CA signed.
//
// The kubelet takes up to 90 seconds to update a mount. So where there are extra
// certificates, each wait of an emergency rotation lasts at least two minutes, or
// Overlap if that is less. Annotating a pod makes the kubelet update its mounts sooner.
type Certificate struct {
	// Secret is where it is kept. Its namespace defaults to that of [Options.Secret].
	Secret types.NamespacedName

	// Service, Services, DNSNames, IPAddresses and Usages are as in [Options]. A
	// server certificate needs at least one name.
	Service     types.NamespacedName
	Services    []types.NamespacedName
	DNSNames    []string
	IPAddresses []net.IP
	Usages      []x509.ExtKeyUsage

	// CommonName and Organizations are the subject, which is how servers tell
	// clients apart. CommonName defaults to the first name. A change takes
	// effect at the next renewal.
	CommonName    string
	Organizations []string
}

// A KeyType is an algorithm and size of key.
type KeyType string

// The key types. The zero value means ECDSAP256.
const (
	ECDSAP256 KeyType = "ECDSAP256"
	RSA2048   KeyType = "RSA2048"
	RSA3072   KeyType = "RSA3072"
	RSA4096   KeyType = "RSA4096"
)
