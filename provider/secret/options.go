package secret

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/livecert/livecert/internal/kube/podnamespace"
)

// Options says which Secrets to serve. Only Names is required.
type Options struct {
	// Namespace holds the Secrets. Empty means the pod's own, from $POD_NAMESPACE
	// or else from its service account, so it is required outside a pod.
	Namespace string
	// Names are the Secrets, most preferred first. They may be of any type. One
	// that is missing or broken does not hold back the others.
	Names []string
	// Keys says where in each Secret to look.
	Keys Keys
	// CAOnly reads nothing but the CA bundle and its CRLs, and makes the provider
	// ready once it has a CA. Without it, every Secret must hold a certificate and
	// its key, so that a server is never ready with nothing to serve.
	CAOnly bool

	// Logger gets each change, and each condition when it begins and ends. If it is unset,
	// the logger in Start's context is used, or else slog's default.
	Logger logr.Logger
	// OnError, if set, gets every load and watch error, in order. It cannot
	// delay a reload.
	OnError func(error)
}

// Keys are names of entries in a Secret's data.
type Keys struct {
	// Cert holds the certificate chain, leaf first. Empty means "tls.crt".
	Cert string
	// Key holds the private key, and may equal Cert. Empty means "tls.key".
	Key string
	// CA holds the bundle for Snapshot.CAs, where those of all the Secrets are
	// joined. Empty means "ca.crt". A Secret with a certificate need not have
	// it, but if it goes away, that is an error and the last CAs stay. To stop
	// trusting a CA, write a bundle without it.
	CA string
	// CRL holds revocation lists, which are enforced like those in the bundle.
	// Empty means "ca.crl". A Secret need not have it, and removing it lifts them.
	// An empty value is no placeholder: it counts as a damaged CRL.
	CRL string
}

// complete checks o and fills in its defaults.
func (o Options) complete() (Options, error) {
	namespace, err := podnamespace.Resolve(o.Namespace)
	if err != nil {
		return o, fmt.Errorf("secret: Namespace %w", err)
	}
	if len(o.Names) == 0 {
		return o, errors.New("secret: Names is empty: name at least one Secret")
	}
	if o.CAOnly && (o.Keys.Cert != "" || o.Keys.Key != "") {
		return o, errors.New("secret: Keys.Cert and Keys.Key have no use with CAOnly: name the bundle in Keys.CA")
	}
	o.Namespace = namespace
	o.Keys = Keys{
		Cert: cmp.Or(o.Keys.Cert, corev1.TLSCertKey),
		Key:  cmp.Or(o.Keys.Key, corev1.TLSPrivateKeyKey),
		CA:   cmp.Or(o.Keys.CA, "ca.crt"),
		CRL:  cmp.Or(o.Keys.CRL, "ca.crl"),
	}
	errs := []error{
		check("Namespace", o.Namespace, validation.IsDNS1123Label),
		check("Keys.Cert", o.Keys.Cert, validation.IsConfigMapKey),
		check("Keys.Key", o.Keys.Key, validation.IsConfigMapKey),
		check("Keys.CA", o.Keys.CA, validation.IsConfigMapKey),
		check("Keys.CRL", o.Keys.CRL, validation.IsConfigMapKey),
	}
	for i, name := range o.Names {
		errs = append(errs, check(fmt.Sprintf("Names[%d]", i), name, validation.IsDNS1123Subdomain))
		if slices.Index(o.Names, name) < i {
			errs = append(errs, fmt.Errorf("secret: Names has %q twice", name))
		}
	}
	return o, errors.Join(errs...)
}

// check returns an error for field if its value has any problems.
func check(field, value string, problems func(string) []string) error {
	if found := problems(value); len(found) > 0 {
		return fmt.Errorf("secret: %s %q is invalid: %s", field, value, strings.Join(found, "; "))
	}
	return nil
}
