package setup

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
)

const (
	certificateKind = "Certificate.cert-manager.io"
	// serviceCARequest ends the annotations by which a Service asks OpenShift for a certificate.
	serviceCARequest = ".openshift.io/serving-cert-secret-name"
	// defaultCertDir is where controller-runtime's webhook server looks for its certificate.
	defaultCertDir = "/tmp/k8s-webhook-server/serving-certs"
)

// A secret is where a server's certificate is kept.
type secret struct {
	name string
	// from is the evidence for the name.
	from string
	// shipped is the Secret's manifest, or nil.
	shipped *object
}

// isShippedEmpty is true of a Secret that stays in the manifests for the rotator to fill.
func (s secret) isShippedEmpty() bool { return s.shipped != nil && len(s.shipped.data()) == 0 }

// data returns what the manifest of a Secret holds. o may be nil.
func (o *object) data() map[string][]byte {
	data := map[string][]byte{}
	if o == nil {
		return data
	}
	encoded, _ := decode[map[string]string](o, "data")
	for key, value := range encoded {
		data[key], _ = base64.StdEncoding.DecodeString(value) // A placeholder counts as blank.
	}
	plain, _ := decode[map[string]string](o, "stringData")
	for key, value := range plain {
		data[key] = []byte(value)
	}
	return data
}

// isBlank says whether o is a Secret that is shipped for a program to put a certificate
// into. A blank password is not, and neither is a token that Kubernetes fills in.
func (o *object) isBlank() bool {
	for key, value := range o.data() {
		if len(value) > 0 || !format.IsOwnKey(key) {
			return false
		}
	}
	return o != nil && o.Object["type"] != string(corev1.SecretTypeServiceAccountToken)
}

// issues returns the Secret that o fills with a certificate, and the certificate's DNS
// names. o may be cert-manager's Certificate, a Service that asks OpenShift's service-ca,
// or the Secret's own manifest.
func (o *object) issues() (secret string, hosts []string) {
	switch o.kind() {
	case certificateKind:
		secret, _ = decode[string](o, "spec", "secretName")
		hosts, _ = decode[[]string](o, "spec", "dnsNames")
	case "Service":
		annotations := o.GetAnnotations()
		if secret = cmp.Or(annotations["service.beta"+serviceCARequest], annotations["service.alpha"+serviceCARequest]); secret != "" {
			hosts = []string{o.GetName() + "." + o.namespace + ".svc"}
		}
	case "Secret":
		secret = o.GetName()
		for _, value := range o.data() {
			if chain := pemread.Salvage(value); len(chain) > 0 {
				hosts = append(hosts, chain[0].DNSNames...)
			}
		}
	}
	return secret, slices.Sorted(slices.Values(hosts))
}

// namesBoth says whether the arguments of o name a Secret, and also one of the server's
// Services or targets. That is how a program that makes or injects a certificate is run.
func (o *object) namesBoth(s *server, secret string) bool {
	names := slices.Concat(s.services, s.hosts(), distinct(s.targets, (*caller).GetName))
	// The Secret and the Service may have one name, which must then be there twice.
	i := slices.Index(o.arguments, secret)
	return i >= 0 && sets.New(slices.Concat(o.arguments[:i], o.arguments[i+1:])...).HasAny(names...)
}

// findSecret needs evidence that a Secret is this server's, since the rotator writes
// to the one that it is given. Neither a likely name nor being the only mount is evidence.
func findSecret(m *manifests, s *server, mode mode, given string) (secret, error) {
	found := []secret{{name: given, from: "--secret"}}
	if given == "" {
		found = secretsFilledFor(m, s)
	}
	if len(found) == 0 {
		found = secretsMountedFor(m, s)
	}
	isUnmounted := func(c secret) bool { return len(s.mountsOf(c.name)) == 0 }
	if mounted := slices.DeleteFunc(slices.Clone(found), isUnmounted); len(mounted) > 0 {
		found = mounted
	}
	cure := fmt.Sprintf("name it with --service %s --secret NAME", s.addresses[0])
	switch {
	case slices.ContainsFunc(found, func(c secret) bool { return c.name != found[0].name }):
		choices := join(found, func(c secret) string { return fmt.Sprintf("%s (%s)", trust.Quote(c.name), c.from) })
		return secret{}, fmt.Errorf("its Secret may be any of %s: %s", choices, cure)
	case len(found) > 0:
	case len(s.mounts()) > 0:
		choices := join(s.mounts(), func(v mount) string {
			users := trust.List(m.usersOf(s, v.Name), (*mention).describe)
			return fmt.Sprintf("%s at %s (other users: %s)", trust.Quote(v.Name), trust.List(v.paths, trust.Quote), users)
		})
		return secret{}, fmt.Errorf("nothing shows which Secret has its certificate. It mounts %s. "+
			"In a working install some program provides that certificate and its CA. %s To choose the Secret, %s", choices, cureForWriters[mode], cure)
	case mode != rotator:
		return secret{}, fmt.Errorf("nothing shows which Secret has its certificate: %s, or use --mode rotator if nothing issues one", cure)
	default:
		found = []secret{{name: s.services[0] + "-livecert", from: "a new name, since the server mounts no Secret; if it reads one through the API, pass --secret"}}
	}
	chosen := found[0]
	chosen.shipped = m.get("Secret", s.namespace(), chosen.name)
	return chosen, checkName(fmt.Sprintf("the Secret's name (%s)", chosen.from), chosen.name, validation.IsDNS1123Subdomain)
}

// secretsFilledFor returns the Secrets that something fills for one of the server's Services.
func secretsFilledFor(m *manifests, s *server) (found []secret) {
	for _, host := range append(s.hosts(), "*."+s.namespace()+".svc") {
		for _, o := range m.byHost[key{s.namespace(), host}] {
			name, _ := o.issues()
			found = append(found, secret{name: name, from: o.String() + " gives it a certificate for the Service"})
		}
	}
	for _, v := range s.mounts() {
		for _, o := range m.usersOf(s, v.Name) {
			// A bare name could be anything, and a program that keeps running could be a client.
			if o.GetKind() == "Job" && o.namesBoth(s, v.Name) && sets.New(o.arguments...).HasAny(s.hosts()...) {
				found = append(found, secret{name: v.Name, from: o.String() + " names it together with the Service's host"})
			}
		}
	}
	return found
}

// secretsMountedFor returns the Secrets whose mount shows that they are for a certificate.
func secretsMountedFor(m *manifests, s *server) (found []secret) {
	for _, v := range s.mounts() {
		switch {
		case m.get("Secret", s.namespace(), v.Name).isBlank():
			found = append(found, secret{name: v.Name, from: "it is mounted, and shipped empty"})
		case s.hasWebhook() && slices.ContainsFunc(v.paths, func(dir string) bool { return path.Clean(dir) == defaultCertDir }):
			found = append(found, secret{name: v.Name, from: "it is mounted where controller-runtime looks for certificates"})
		}
	}
	return found
}

// A mount is a volume with a Secret in it.
type mount struct {
	corev1.SecretProjection
	volume string
	// paths has one directory for each place where a container mounts the volume.
	paths []string
	// shared is set if the pod shows that more than this server may use the volume.
	shared bool
}

func (s *server) mounts() (mounts []mount) {
	for _, volume := range s.pod.Volumes {
		sources := ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources
		v := mount{volume: volume.Name}
		for _, container := range s.containers() {
			for _, mounted := range container.VolumeMounts {
				if mounted.Name == volume.Name {
					v.paths = append(v.paths, mounted.MountPath)
				}
			}
		}
		v.shared = len(v.paths) > 1 || len(sources) > 1 || len(s.siblings) > 1
		if source := volume.Secret; source != nil {
			v.SecretProjection = corev1.SecretProjection{Items: source.Items, Optional: source.Optional}
			v.Name = source.SecretName
			mounts = append(mounts, v)
		}
		for _, source := range sources {
			if source.Secret != nil {
				v.SecretProjection = *source.Secret
				mounts = append(mounts, v)
			}
		}
	}
	return mounts
}

func (s *server) mountsOf(secret string) []mount {
	return slices.DeleteFunc(s.mounts(), func(v mount) bool { return v.Name != secret })
}
