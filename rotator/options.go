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
// Replicas may differ in their options, as they do in a rollout: valid
// certificates are never replaced because of that, and missing names are added.
type Options struct {
	// Secret holds the CA, its key and the serving certificate. It is created
	// if it is absent, and taken over if it has a certificate for one of the names
	// below, unless another issuer still manages it. Someone else's key is left
	// alone, and reported. An empty namespace means the pod's own.
	Secret types.NamespacedName

	// Service adds the four usual names of that Service, from "name" to
	// "name.namespace.svc.cluster.local". Its namespace defaults to the Secret's.
	Service types.NamespacedName
	// Services are more of them, for one server behind several.
	Services []types.NamespacedName
	// DNSNames and IPAddresses are more names for the certificate.
	DNSNames    []string
	IPAddresses []net.IP
	// Usages are the certificate's extended key usages. Nil means server
	// authentication.
	Usages []x509.ExtKeyUsage

	// Targets are the objects to inject the CA into.
	Targets []cabundle.Target
	// Certificates are extra ones from the same CA. The provider serves them
	// too, by SNI or as client certificates.
	Certificates []Certificate

	// CALifetime is the life of a CA, which is replaced after two thirds of it.
	// Zero means 365 days. The next three scale down with it if they are unset.
	CALifetime time.Duration
	// LeafLifetime is the life of a certificate, which is renewed after two
	// thirds of it and never outlives its CA. Zero means 30 days.
	LeafLifetime time.Duration
	// Settle is how long every target must have held a new CA before it signs,
	// which is the time that API servers get to notice. Zero means 10 seconds.
	Settle time.Duration
	// Overlap is how long an old CA stays trusted after its last certificate was
	// replaced, which is how far a replica or a mount may lag. Zero means one
	// hour. Settle plus Overlap must be under a third of CALifetime.
	Overlap time.Duration
	// KeyType applies to keys that this replica generates. Leave it unset after
	// a move from cert-controller, whose CA's successors then get RSA keys, without
	// which a rollback to it fails calls.
	KeyType KeyType

	// Labels and Annotations are added to each Secret where they are missing.
	// Values that are already there are left.
	Labels, Annotations map[string]string
	// Owner, if set, is added to each Secret in the namespace of Secret. Once it
	// is gone or terminating, no Secret is recreated. It is added only while it
	// is alive, and no write fails for its sake.
	Owner *metav1.OwnerReference

	// Logger and OnError are as in [provider.Options].
	Logger  logr.Logger
	OnError func(error)
}

// A Certificate is an extra certificate, kept in a Secret of its own with
// ca.crt but without the CA's key, so that another workload can mount it.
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
