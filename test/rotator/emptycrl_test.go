package rotator_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/provider"
)

func TestEmptyCRLIsDamageAfterARestartToo(t *testing.T) {
	s := parallelScene(t, quickly)
	s.startReady(1)
	s.editSecret(func(secret *corev1.Secret) { secret.Data["ca.crl"] = []byte{} })
	s.startReady(1)
	for _, replica := range s.running() {
		await(t, "the CAs to be withheld", func() bool {
			return slices.ContainsFunc(replica.Snapshot().Conditions, func(c provider.Condition) bool { return c.Reason == provider.ReasonCAsWithheld })
		})
		require.Empty(t, replica.Snapshot().CAs)
		require.NoError(t, replica.Ready(nil), "serving does not depend on whom it trusts")
	}

	s.editSecret(func(secret *corev1.Secret) { delete(secret.Data, "ca.crl") })
	for _, replica := range s.running() {
		await(t, "the CAs to return", func() bool { return len(replica.Snapshot().CAs) > 0 })
	}
}
