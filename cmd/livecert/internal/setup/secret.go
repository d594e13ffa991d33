package setup

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// serviceCARequests are the annotations by which a Service asks OpenShift for a certificate.
var serviceCARequests = []string{"service.beta.openshift.io/serving-cert-secret-name", "service.alpha.openshift.io/serving-cert-secret-name"}

// webhookCertificate matches the names and paths that are usual for one, such as
// "webhook-server-cert", and not "my-webhook-database-tls".
var webhookCertificate = regexp.MustCompile(`(webhook|admission)s?([-/](server|serving|service))*[-/](certs?|certificates?|tls)(-secret)?/?$`)

// A secret is where a server's certificate is kept.
type secret struct {
	// from says what the name was taken from.
	name, from string
	// shipped is its manifest, if there is one.
	shipped *object
}

// data returns the keys that the manifests give it.
func (s secret) data() map[string][]byte {
	data := map[string][]byte{}
	if s.shipped == nil {
		return data
	}
	encoded, _, _ := unstructured.NestedNullCoercingStringMap(s.shipped.Object, "data")
	for key, value := range encoded {
		data[key], _ = base64.StdEncoding.DecodeString(value) // A placeholder counts as blank.
	}
	plain, _, _ := unstructured.NestedNullCoercingStringMap(s.shipped.Object, "stringData")
	for key, value := range plain {
		data[key] = []byte(value)
	}
	return data
}

// keys sorts those that the manifests give it into the ones that a rotator writes, and the rest.
func (s secret) keys() (own, others []string) {
	for _, key := range slices.Sorted(maps.Keys(s.data())) {
		if slices.Contains([]string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey, "ca.crt", "ca.key"}, key) {
			own = append(own, key)
		} else {
			others = append(others, key)
		}
	}
	return own, others
}

// isShippedEmpty is true of a Secret that is there only for the rotator to fill.
func (s secret) isShippedEmpty() bool { return s.shipped != nil && len(s.data()) == 0 }

// A mount is a volume with a Secret in it.
type mount struct {
	workload       workload
	volume, secret string
	optional       bool
	items          []corev1.KeyToPath
	// shared is set for a projected volume with other sources.
	shared bool
	// containers mount it, at paths.
	containers, paths []string
}

func (s *server) mounts() (mounts []mount) {
	for _, w := range s.workloads {
		for _, volume := range w.pod.Spec.Volumes {
			m := mount{workload: w, volume: volume.Name}
			for _, container := range w.containers() {
				for _, mounted := range container.VolumeMounts {
					if mounted.Name == volume.Name {
						m.containers, m.paths = appendNew(m.containers, container.Name), appendNew(m.paths, mounted.MountPath)
					}
				}
			}
			if source := volume.Secret; source != nil {
				m.secret, m.optional, m.items = source.SecretName, ptr.Deref(source.Optional, false), source.Items
				mounts = append(mounts, m)
			}
			for _, projection := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
				if source := projection.Secret; source != nil {
					m.secret, m.optional, m.items = source.Name, ptr.Deref(source.Optional, false), source.Items
					m.shared = len(volume.Projected.Sources) > 1
					mounts = append(mounts, m)
				}
			}
		}
	}
	return mounts
}

func (s *server) mountsOf(secret string) []mount {
	return slices.DeleteFunc(s.mounts(), func(m mount) bool { return m.secret != secret })
}

func (s *server) isCoveredBy(cert *x509.Certificate) bool {
	return slices.ContainsFunc(s.hosts(), func(host string) bool { return cert.VerifyHostname(host) == nil })
}

// A certificate is one of cert-manager's.
type certificate struct {
	*object
	secret   string
	dnsNames []string
}

func certificatesIn(m manifests, namespace string) (found []certificate) {
	for _, o := range m.in(namespace, "cert-manager.io", "Certificate") {
		c := certificate{object: o}
		c.secret, _, _ = unstructured.NestedString(o.Object, "spec", "secretName")
		c.dnsNames, _, _ = unstructured.NestedStringSlice(o.Object, "spec", "dnsNames")
		found = append(found, c)
	}
	return found
}

// certificatesOf returns those that fill the server's Secret.
func certificatesOf(m manifests, s *server) []certificate {
	return slices.DeleteFunc(certificatesIn(m, s.namespace), func(c certificate) bool { return c.secret != s.secret.name })
}

// findSecret needs evidence that a Secret is this server's, since the rotator
// overwrites what it is given. To be the only one that is mounted is not enough.
func findSecret(m manifests, s *server, mode mode, given string) (secret, error) {
	found := []secret{{name: given, from: "--secret"}}
	if given == "" {
		found = secretsIssuedFor(m, s)
	}
	if len(found) == 0 {
		found = secretsNamedFor(m, s)
	}
	isUnmounted := func(c secret) bool { return len(s.mountsOf(c.name)) == 0 }
	if mounted := slices.DeleteFunc(slices.Clone(found), isUnmounted); len(mounted) > 0 {
		found = mounted
	}
	switch {
	case slices.ContainsFunc(found, func(c secret) bool { return c.name != found[0].name }):
		return secret{}, fmt.Errorf("the certificate of %s may be in any of %s: name its Secret with --secret", s,
			trust.List(found, func(c secret) string { return fmt.Sprintf("%s (%s)", trust.Quote(c.name), c.from) }))
	case len(found) == 0 && mode != rotator:
		return secret{}, fmt.Errorf("the manifests do not show which Secret has the certificate of %s: name it with --secret, or use --mode rotator if nothing issues one", s)
	case len(found) == 0:
		found = []secret{{name: s.serviceNames()[0] + "-livecert", from: "a new name, since the manifests show none; --secret sets another"}}
	}
	chosen := found[0]
	chosen.shipped = m.named("Secret", s.namespace, chosen.name)
	return chosen, checkName(fmt.Sprintf("the Secret's name (%s)", chosen.from), chosen.name, validation.IsDNS1123Subdomain)
}

// secretsIssuedFor finds those with a certificate for one of the server's Services.
func secretsIssuedFor(m manifests, s *server) (found []secret) {
	for _, c := range certificatesIn(m, s.namespace) {
		if s.isCoveredBy(&x509.Certificate{DNSNames: c.dnsNames}) {
			found = append(found, secret{name: c.secret, from: "named by " + c.String()})
		}
	}
	for _, service := range s.services {
		for _, key := range serviceCARequests {
			if name, ok := service.GetAnnotations()[key]; ok {
				found = append(found, secret{name: name, from: "named by " + service.String()})
			}
		}
	}
	for _, o := range m.in(s.namespace, "", "Secret") {
		if chain := pemread.Salvage(secret{shipped: o}.data()[corev1.TLSCertKey]); len(chain) > 0 && s.isCoveredBy(chain[0]) {
			found = append(found, secret{name: o.GetName(), from: "its certificate is for the Service"})
		}
	}
	for _, job := range m.in(s.namespace, "batch", "Job") {
		values := valuesOf(job)
		for _, mount := range s.mounts() {
			if slices.Contains(values, mount.secret) && s.isCoveredBy(&x509.Certificate{DNSNames: values}) {
				found = append(found, secret{name: mount.secret, from: "named by " + job.String()})
			}
		}
	}
	return found
}

// secretsNamedFor goes by names, among those that the manifests do not fill for another host.
func secretsNamedFor(m manifests, s *server) (found []secret) {
	// A leaf whose CA goes into the server's bundles is meant for it, even with wrong names.
	isInjected := func(c certificate) bool {
		isCA, _, _ := unstructured.NestedBool(c.Object, "spec", "isCA")
		return !isCA && slices.ContainsFunc(s.targets, func(t *share) bool {
			return len(t.own) == len(t.entries) && t.GetAnnotations()[injectorRequests[0]] == c.namespace+"/"+c.GetName()
		})
	}
	isForAnotherHost := func(name string) bool {
		return slices.ContainsFunc(certificatesIn(m, s.namespace), func(c certificate) bool {
			// A scaffold's Certificate has placeholders until its replacements are enabled.
			return c.secret == name && !isInjected(c) && !strings.Contains(strings.Join(c.dnsNames, " "), "SERVICE_NAME")
		})
	}
	for _, mount := range s.mounts() {
		if slices.ContainsFunc(append([]string{mount.volume, mount.secret}, mount.paths...), webhookCertificate.MatchString) {
			found = append(found, secret{name: mount.secret, from: "mounted as the volume " + trust.Quote(mount.volume)})
		}
	}
	for _, o := range m.in(s.namespace, "", "Secret") {
		if webhookCertificate.MatchString(o.GetName()) && (secret{shipped: o}).isShippedEmpty() {
			found = append(found, secret{name: o.GetName(), from: "shipped empty"})
		}
	}
	return slices.DeleteFunc(found, func(c secret) bool { return isForAnotherHost(c.name) })
}
