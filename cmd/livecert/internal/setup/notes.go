package setup

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// notes say what else stands between the manifests and a server that works.
func notes(m manifests, s *server, mode mode) (all []string) {
	note := func(format string, args ...any) { all = append(all, fmt.Sprintf(format, args...)) }
	for _, w := range s.workloads {
		if w.account() == "default" {
			note("%s runs as the ServiceAccount \"default\", so every such pod in the namespace would get these rights. Give it one of its own, and run setup again.", w)
		}
		if !hasToken(m, w) {
			note("%s gets no token for the API server. Set automountServiceAccountToken to true in its pod.", w)
		}
	}
	for _, t := range s.targets {
		hasCA := slices.ContainsFunc(t.own, func(e entry) bool { return e.hasCA })
		if mode == guard && len(t.injectors()) == 0 && !hasCA && len(jobsNaming(m, s)) == 0 {
			note("Nothing in the manifests fills the CA bundle of %s. Unless something else does, use --mode inject.", t)
		}
		if mode != guard && len(t.injectors()) > 0 && len(t.own) < len(t.entries) {
			note("%s also calls another server, whose bundles nothing fills once the injector's annotation is gone. Move that server to livecert too, or give it an object of its own.", t)
		}
		for _, e := range t.own {
			if e.MayIntercept(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: s.secret.name}}, nil) {
				note("Writes to the Secret may need %s, which cannot answer before that Secret is filled. Exclude it with namespaceSelector or objectSelector.", t.describe(e))
			}
		}
	}
	all = append(all, volumeNotes(s, mode)...)
	if s.secret.isShippedEmpty() && len(jobsNaming(m, s)) == 0 {
		note("If the program fills the Secret itself, as with cert-controller, that code writes the CA bundles too. " +
			"Replace it, as livecert's docs/migrate-cert-controller.md shows.")
	}
	if mode == rotator {
		return append(all, rotatorNotes(m, s)...)
	}
	return append(all, issuerNotes(m, s, mode)...)
}

// volumeNotes are for the volumes that cannot go.
func volumeNotes(s *server, mode mode) (all []string) {
	for _, mount := range s.mountsOf(s.secret.name) {
		use := mount.otherUse(s.secret)
		if use == "" {
			continue
		}
		note := fmt.Sprintf("Keep the volume %s of %s: only the webhook server stops needing it, and %s.", trust.Quote(mount.volume), mount.workload, use)
		if mode == rotator && mount.blocks(s.secret) {
			note += " Give it optional: true, since it is now the pod that fills the Secret."
		}
		if mode == rotator && len(mount.items) == 0 {
			note += " List its items, to keep the CA's keys out of it."
		}
		all = append(all, note)
	}
	return all
}

func hasToken(m manifests, w workload) bool {
	byAccount := true
	if account := m.named("ServiceAccount", w.namespace, w.account()); account != nil {
		byAccount = account.Object["automountServiceAccountToken"] != false
	}
	projected := slices.ContainsFunc(w.pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(p corev1.VolumeProjection) bool { return p.ServiceAccountToken != nil })
	})
	return projected || ptr.Deref(w.pod.Spec.AutomountServiceAccountToken, byAccount)
}

const liveBundleNote = "Where this is installed already, Helm removes a Secret or a caBundle that a chart no longer has before any new pod runs, and calls then fail. " +
	"Follow \"Leaving genCA\" in livecert's docs/helm.md."

func rotatorNotes(m manifests, s *server) (all []string) {
	if len(certificatesOf(m, s)) > 0 {
		all = append(all, "Where cert-manager has issued the Secret already, hand it over: delete the Certificate with --cascade=orphan, "+
			"then remove the annotation cert-manager.io/certificate-name from the Secret.")
	}
	if len(s.secret.data()) > 0 || slices.ContainsFunc(s.targets, (*share).hasBundle) {
		all = append(all, liveBundleNote)
	}
	if _, others := s.secret.keys(); len(others) > 0 {
		all = append(all, fmt.Sprintf("%s also has %s, and whoever may read that could read the CA's key. Better name a new Secret with --secret.",
			s.secret.shipped, trust.List(others, trust.Quote)))
	}
	if names := otherNames(m, s); len(names) > 0 {
		all = append(all, fmt.Sprintf("The certificate is also for %s. Put the names that clients use into DNSNames, or the rotator will drop them.", trust.List(names, trust.Quote)))
	}
	if s.secret.isShippedEmpty() {
		all = append(all, "The manifests ship the Secret empty, so the rules leave out create. If it is deleted, it is restored only once you apply it again.")
	}
	return all
}

// otherNames are those of today's certificate that its Services do not give it.
func otherNames(m manifests, s *server) (others []string) {
	var names []string
	if chain := pemread.Salvage(s.secret.data()[corev1.TLSCertKey]); len(chain) > 0 {
		names = chain[0].DNSNames
	}
	for _, c := range certificatesOf(m, s) {
		names = slices.Concat(names, c.dnsNames)
	}
	for _, name := range names {
		isUsual := slices.ContainsFunc(s.hosts(), func(host string) bool { return strings.HasPrefix(host+".cluster.local.", name+".") })
		isPlaceholder := len(validation.IsDNS1123Subdomain(strings.TrimPrefix(name, "*."))) > 0
		if !isUsual && !isPlaceholder {
			others = appendNew(others, name)
		}
	}
	return others
}

func issuerNotes(m manifests, s *server, mode mode) (all []string) {
	for _, c := range certificatesOf(m, s) {
		for _, host := range s.hosts() {
			if (&x509.Certificate{DNSNames: c.dnsNames}).VerifyHostname(host) != nil {
				all = append(all, fmt.Sprintf("%s lacks the name that the API server verifies. Add %s to its dnsNames.", c, host))
			}
		}
	}
	data := s.secret.data()
	for _, mount := range s.mountsOf(s.secret.name) {
		for _, item := range mount.items {
			data[item.Key] = nil
		}
	}
	if _, usual := data[corev1.TLSCertKey]; !usual && len(data)+len(jobsNaming(m, s)) > 0 {
		all = append(all, "The Secret may not use the keys tls.crt, tls.key and ca.crt. If it has others, set Keys in secret.Options.")
	}
	if mode == inject {
		all = append(all, "The CA is taken from the Secret's ca.crt, unless the certificate is self-signed.")
		if slices.ContainsFunc(s.targets, (*share).hasBundle) {
			all = append(all, liveBundleNote)
		}
	}
	return all
}
