package rotator_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/rotator"
)

func TestRequestThatHasNoEffectIsReported(t *testing.T) {
	s := parallelScene(t, quickly, withExtraCertificates)
	r := s.startReady(1)
	signer := s.request("livecert/emergency-rotate")
	s.editSecret(func(secret *corev1.Secret) { secret.Annotations["example.com/livecert"] = "theirs" })
	s.awaitWarning(r, `annotation "livecert/emergency-rotate" of secret `+s.ns+"/tls is unknown")
	s.awaitWarning(r, rotator.RotateEmergencyAnnotation)
	s.awaitEvent(corev1.EventTypeWarning, "UnknownAnnotation")
	assert.Len(t, r.Snapshot().Warnings, 1)
	s.editSecret(func(secret *corev1.Secret) { delete(secret.Annotations, "livecert/emergency-rotate") })
	s.awaitNoWarning(r)

	s.editSecretNamed("client", func(secret *corev1.Secret) {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, rotator.RotateAnnotation, "1")
	})
	s.awaitWarning(r, "move it to secret "+s.ns+"/tls")
	assert.Equal(t, signer, s.signer())
}
