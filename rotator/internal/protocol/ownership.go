package protocol

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The annotations by which issuers mark the Secrets that they fill.
const (
	certManagerMark    = "cert-manager.io/certificate-name"
	serviceCAMark      = "service.beta.openshift.io/originating-service-name"
	serviceCAAlphaMark = "service.alpha.openshift.io/originating-service-name"
)

// refusal says why an existing Secret must not be written, or is nil.
func (c *Config) refusal(stored *Stored) error {
	if issuer, handOver := c.otherIssuer(stored); issuer != "" {
		return fmt.Errorf("%s manages it: to hand it over, %s; to keep that issuer, use cabundle.Guard instead of the rotator", issuer, handOver)
	}
	if immutable := stored.Object.Immutable; immutable != nil && *immutable {
		return errors.New("it is immutable: replace it with a copy that is not")
	}
	return nil
}

// otherIssuer names whoever would undo our writes, and says how to stop it.
func (c *Config) otherIssuer(stored *Stored) (issuer, handOver string) {
	secret := stored.Object
	if name, ok := secret.Annotations[certManagerMark]; ok {
		return "cert-manager", fmt.Sprintf("delete Certificate %q with --cascade=orphan, then remove the annotation %s", name, certManagerMark)
	}
	for _, owner := range secret.OwnerReferences {
		if strings.HasPrefix(owner.APIVersion, "cert-manager.io/") {
			return "cert-manager", fmt.Sprintf("delete Certificate %q with --cascade=orphan", owner.Name)
		}
	}
	for _, mark := range []string{serviceCAMark, serviceCAAlphaMark} {
		if name, ok := secret.Annotations[mark]; ok {
			group, _, _ := strings.Cut(mark, "/")
			return "OpenShift's service-ca", fmt.Sprintf("remove the annotation %s/serving-cert-secret-name from Service %q, then %s from the Secret", group, name, mark)
		}
	}
	// A parent operator may control the Secret and leave the filling to us.
	owner := metav1.GetControllerOfNoCopy(secret)
	if owner == nil || c.Owner != nil && c.isOwner(*owner) || !stored.holdsForeignLeaf() {
		return "", ""
	}
	return fmt.Sprintf("its controller %q", owner.Kind+"/"+owner.Name),
		"stop that from writing it and remove its owner reference, or name it in Options.Owner if it issues no certificates"
}

// holdsForeignLeaf is true of a certificate that a rotator has neither issued nor adopted.
func (s *Stored) holdsForeignLeaf() bool {
	adopted := s.Recorded && s.State.Leaf != nil
	return s.Leaf != nil && !adopted && !slices.Equal(s.Leaf.Cert().Issuer.Organization, []string{caOrganization})
}
