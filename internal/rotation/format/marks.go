package format

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// The annotations by which other issuers mark the Secrets that they fill.
const (
	certManagerMark    = "cert-manager.io/certificate-name"
	serviceCAMark      = "service.beta.openshift.io/originating-service-name"
	serviceCAAlphaMark = "service.alpha.openshift.io/originating-service-name"
)

// HasForeignLeaf says whether the Secret holds a certificate that, as far as this
// Secret tells, no rotator has issued or adopted.
func (s *Secret) HasForeignLeaf() bool {
	if s.Leaf == nil || isRotators(s.Leaf.Cert().Issuer) {
		return false
	}
	isAdopted := s.Recorded && s.State.Leaf != nil
	return !isAdopted
}

// CheckWritable fails if the metadata of secret shows that a write would be refused,
// or undone by another issuer. owner is the configured owner, and may be nil.
func CheckWritable(secret *corev1.Secret, hasForeignLeaf bool, owner *metav1.OwnerReference) error {
	if issuer, handOver := otherIssuer(secret, hasForeignLeaf, owner); issuer != "" {
		return fmt.Errorf("%s manages it: to hand it over, %s; to keep that issuer, use cabundle.Guard instead of the rotator", issuer, handOver)
	}
	if ptr.Deref(secret.Immutable, false) {
		return errors.New("it is immutable: replace it with a copy that is not")
	}
	return nil
}

// otherIssuer names whoever else fills secret, and says how to stop them.
func otherIssuer(secret *corev1.Secret, hasForeignLeaf bool, owner *metav1.OwnerReference) (issuer, handOver string) {
	if name, ok := secret.Annotations[certManagerMark]; ok {
		return "cert-manager", fmt.Sprintf("delete Certificate %q with --cascade=orphan, then remove the annotation %s", name, certManagerMark)
	}
	for _, ref := range secret.OwnerReferences {
		if strings.HasPrefix(ref.APIVersion, "cert-manager.io/") {
			return "cert-manager", fmt.Sprintf("delete Certificate %q with --cascade=orphan", ref.Name)
		}
	}

	// The other signs count only beside someone else's certificate. service-ca's mark
	// stays when it lets go, and a parent operator may control the Secret and leave
	// the filling to the rotator.
	if !hasForeignLeaf {
		return "", ""
	}
	for _, mark := range []string{serviceCAMark, serviceCAAlphaMark} {
		if name, ok := secret.Annotations[mark]; ok {
			group, _, _ := strings.Cut(mark, "/")
			return "OpenShift's service-ca", fmt.Sprintf("remove the annotation %s/serving-cert-secret-name from Service %q, then %s from the Secret", group, name, mark)
		}
	}
	controller := metav1.GetControllerOfNoCopy(secret)
	if controller == nil || IsOwner(*controller, owner) {
		return "", ""
	}
	return fmt.Sprintf("its controller %q", controller.Kind+"/"+controller.Name),
		"stop that from writing it and remove its owner reference, or name it in Options.Owner if it issues no certificates"
}

// IsOwner says whether ref refers to owner, which may be nil. An object that was
// made again under the same name counts too, so that replicas do not fight over its UID.
func IsOwner(ref metav1.OwnerReference, owner *metav1.OwnerReference) bool {
	if owner == nil {
		return false
	}
	sameName := ref.Kind == owner.Kind && ref.Name == owner.Name
	return sameName || ref.UID == owner.UID
}
