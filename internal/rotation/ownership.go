package rotation

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/internal/kube/target"
)

// The annotations by which issuers mark the Secrets that they fill.
const (
	certManagerMark    = "cert-manager.io/certificate-name"
	serviceCAMark      = "service.beta.openshift.io/originating-service-name"
	serviceCAAlphaMark = "service.alpha.openshift.io/originating-service-name"
)

// refusal says why an existing Secret must not be written, or is nil. foreign
// says that it holds a certificate which no rotator has issued or adopted.
func (c *Config) refusal(secret *corev1.Secret, foreign bool) error {
	if issuer, handOver := c.otherIssuer(secret, foreign); issuer != "" {
		return fmt.Errorf("%s manages it: to hand it over, %s; to keep that issuer, use cabundle.Guard instead of the rotator", issuer, handOver)
	}
	if immutable := secret.Immutable; immutable != nil && *immutable {
		return errors.New("it is immutable: replace it with a copy that is not")
	}
	return nil
}

func (c *Config) extraRefusal(secret *corev1.Secret, foreign bool) error {
	err := c.refusal(secret, foreign)
	if err == nil && len(secret.Data[keyCAKey])+len(secret.Data[keyRecord]) > 0 {
		return fmt.Errorf("it holds a CA of its own (%s or %s): choose another name", keyCAKey, keyRecord)
	}
	return err
}

// otherIssuer names whoever would undo our writes, and says how to stop it.
func (c *Config) otherIssuer(secret *corev1.Secret, foreign bool) (issuer, handOver string) {
	if name, ok := secret.Annotations[certManagerMark]; ok {
		return "cert-manager", fmt.Sprintf("delete Certificate %q with --cascade=orphan, then remove the annotation %s", name, certManagerMark)
	}
	for _, owner := range secret.OwnerReferences {
		if strings.HasPrefix(owner.APIVersion, "cert-manager.io/") {
			return "cert-manager", fmt.Sprintf("delete Certificate %q with --cascade=orphan", owner.Name)
		}
	}
	// The other signs are weaker. service-ca's mark stays when it lets go, and a
	// parent operator may control the Secret and leave the filling to us.
	if !foreign {
		return "", ""
	}
	for _, mark := range []string{serviceCAMark, serviceCAAlphaMark} {
		if name, ok := secret.Annotations[mark]; ok {
			group, _, _ := strings.Cut(mark, "/")
			return "OpenShift's service-ca", fmt.Sprintf("remove the annotation %s/serving-cert-secret-name from Service %q, then %s from the Secret", group, name, mark)
		}
	}
	owner := metav1.GetControllerOfNoCopy(secret)
	if owner == nil || c.Owner != nil && c.isOwner(*owner) {
		return "", ""
	}
	return fmt.Sprintf("its controller %q", owner.Kind+"/"+owner.Name),
		"stop that from writing it and remove its owner reference, or name it in Options.Owner if it issues no certificates"
}

// holdsForeignLeaf goes by this Secret alone.
func (s *Stored) holdsForeignLeaf() bool {
	adopted := s.Recorded && s.State.Leaf != nil
	return s.Leaf != nil && !adopted && !slices.Equal(s.Leaf.Cert().Issuer.Organization, []string{caOrganization})
}

// refuse records why the Secret must not be written. Either cause may be nil.
func (s *Stored) refuse(content, other error) {
	s.foreign, s.Refusal = content != nil, cmp.Or(content, other)
	if content != nil && other != nil {
		s.Refusal = fmt.Errorf("%w; besides, %w", other, content)
	}
}

// withEvidence returns v, with each refusal judged again by what one Secret alone
// cannot tell: what it held before, and which CAs have been adopted.
func (c *Config) withEvidence(v *View, m *Memory) *View {
	own := *v
	if v.Main.ReadErr == nil && v.Main.foreign && m.stored != nil {
		own.Main.Stored = c.readMain(v.Main.Object, m.stored.Object.Data)
	}
	var published []*x509.Certificate
	if own.Main.Recorded {
		published = own.Main.State.Published()
	}
	own.Extras = slices.Clone(v.Extras)
	for i, extra := range v.Extras {
		if extra.Refusal == nil {
			continue
		}
		// An adopted CA may sign for other servers too.
		known := evidence{cas: filter(published, c.owns)}
		if slices.ContainsFunc(extra.Object.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == target.FieldManager }) {
			known.cas = published
		}
		if m.extras != nil && m.extras[i] != nil {
			known.before = m.extras[i].Data
		}
		stored := *extra.Stored
		stored.refuse(c.checkContent(&stored, known), c.extraRefusal(stored.Object, stored.holdsForeignLeaf() && !slices.ContainsFunc(published, stored.issuedBy)))
		if stored.foreign {
			stored.Leaf = nil // It is neither served nor waited for.
		}
		own.Extras[i].Stored = &stored
	}
	return &own
}
