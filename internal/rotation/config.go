package rotation

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation/adopt"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
)

// Config is one replica's settings, with the defaults filled in.
type Config struct {
	// Main is the certificate in the CA's own Secret.
	Main issue.Subject
	// Extras are the certificates that each have a Secret of their own.
	Extras  []issue.Subject
	Targets []target.Spec

	format.Durations
	// ReadyAfter is how long the targets must accept a new replica before it is ready.
	ReadyAfter time.Duration
	// RSABits and OnlyECDSA are as in [issue.Issuer].
	RSABits   int
	OnlyECDSA bool

	// Labels, Annotations and Owner are added to each Secret that lacks them.
	Labels, Annotations map[string]string
	Owner               *metav1.OwnerReference
}

// ReadMain parses the CA's Secret, which may be nil. It tries out an adopted CA, so
// call it once for each version, and not for each decision.
func (c *Config) ReadMain(object *corev1.Secret) *format.Secret {
	secret := format.Read(object)
	s := secret.State
	if s != nil && s.Signer != nil && c.naming().IsAdopted(s.Signer.Cert()) {
		subjects := append([]issue.Subject{c.Main.Extending(s.Leaf)}, c.Extras...)
		s.SignerErr = c.issuer(time.Time{}).CheckSigner(s.Signer, subjects)
	}
	return secret
}

// ReadExtra parses the Secret of an extra certificate, which may be nil.
func (c *Config) ReadExtra(object *corev1.Secret) *format.Secret { return format.ReadExtra(object) }

func (c *Config) naming() format.Naming { return format.NamingFor(c.Main.Secret) }

func (c *Config) schedule() format.Schedule {
	return format.Schedule{Durations: c.Durations, HasExtras: len(c.Extras) > 0}
}

func (c *Config) issuer(now time.Time) issue.Issuer {
	return issue.Issuer{Naming: c.naming(), Durations: c.Durations, RSABits: c.RSABits, OnlyECDSA: c.OnlyECDSA, Now: now}
}

func (c *Config) judge() adopt.Judge {
	return adopt.Judge{Naming: c.naming(), Subjects: append([]issue.Subject{c.Main}, c.Extras...), Owner: c.Owner}
}
