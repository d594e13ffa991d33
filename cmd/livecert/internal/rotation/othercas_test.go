package rotation

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

// addWebhook adds a configuration that is no target, and returns its name in reports.
func (s *scene) addWebhook(name, service string, bundle []byte) string {
	config := testcluster.ValidatingWebhook(s.namespace, service, 443, bundle)
	config.Name = s.namespace + "-" + name
	config.Webhooks[0].Rules[0].APIGroups = []string{unusedGroup}
	s.create(config)
	return "ValidatingWebhookConfiguration/" + config.Name
}

func TestEveryOtherCAThatIsTrustedForTheServerIsNamed(t *testing.T) {
	s := newScene(t, brief, brief)
	leftover := testcerts.NewCA("left\x1b[2Jover")
	s.setBundle(leftover.CertPEM())
	s.replica(s.cluster.Config)
	// Neither of these lets the key of the unrelated CA pose as the server to the API server.
	unrelated := testcerts.NewCA("unrelated-ca")
	s.addWebhook("billing", "billing", unrelated.CertPEM())
	shared := slices.Concat(unrelated.CertPEM(), s.secret(theSecret).Data["ca.crt"])
	require.NoError(t, s.cluster.Client.Update(t.Context(), &corev1.ConfigMap{ObjectMeta: s.meta("trust"), Data: map[string]string{"ca.crt": string(shared)}}))

	fingerprint := fmt.Sprintf("%x", sha256.Sum256(leftover.X509.Raw))
	want := otherCA{SHA256: fingerprint, Subject: leftover.X509.Subject.String(), NotAfter: leftover.X509.NotAfter, Objects: []string{s.hooks()}}
	require.Equal(t, []otherCA{want}, s.status().OtherCAs)

	for _, line := range []string{"status ", "rotate --emergency --wait ", "rotate "} {
		text := s.start(line + theSecret).exits(command.ExitOK)
		require.Contains(t, text, `another CA, "left\x1b[2Jover" (SHA-256 `+fingerprint[:16], line)
		require.Contains(t, text, "is trusted for this server by "+s.hooks(), line)
		require.NotContains(t, text, "unrelated-ca", line)
	}
}

func TestAnEntryThatIsNeverCalledIsNamedAndNotWaitedFor(t *testing.T) {
	s := newScene(t, brief, time.Hour)
	s.replica(s.cluster.Config)
	for name, bundle := range map[string][]byte{"empty": nil, "copy": s.secret(theSecret).Data["ca.crt"]} {
		config := testcluster.ValidatingWebhook(s.namespace, "hooks", 443, bundle)
		config.Name = s.namespace + "-" + name
		config.Webhooks[0].Rules = nil
		s.create(config)
	}
	text := s.start("rotate --emergency --wait --timeout 1m " + theSecret).exits(command.ExitOK)
	require.Regexp(t, `done the old CA is gone from the bundles that the rotation waits for .* warning the old CA "livecert CA 1 .*" is still in ValidatingWebhookConfiguration/`+s.namespace+"-copy, which", text)
	require.Equal(t, "ok", s.status().Status)
}

func TestAnAPIServiceThatAcceptsTheOldKeysIsNamed(t *testing.T) {
	s := newScene(t, brief, time.Hour)
	s.replica(s.cluster.Config)
	group := s.namespace + ".livecert.test"
	insecure := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1",
		"kind":       "APIService",
		"metadata":   map[string]any{"name": "v1." + group},
		"spec": map[string]any{
			"group": group, "version": "v1", "groupPriorityMinimum": int64(1), "versionPriority": int64(1),
			"service": map[string]any{"namespace": s.namespace, "name": "hooks"}, "insecureSkipTLSVerify": true,
		},
	}}
	s.create(insecure)
	t.Cleanup(func() { require.NoError(t, s.cluster.Client.Delete(context.Background(), insecure)) })

	require.Equal(t, []string{"APIService/v1." + group}, s.status().Unverified)
	require.Contains(t, s.start("rotate --emergency --wait "+theSecret).exits(command.ExitOK), "APIService/v1."+group+" accepts any certificate")
}

func TestAfterAnEmergencyCertgensCAIsGone(t *testing.T) {
	s := newScene(t, brief, time.Hour)
	ca := testcerts.NewCA("certgen")
	leaf := ca.Leaf("hooks." + s.namespace + ".svc")
	s.create(&corev1.Secret{ObjectMeta: s.meta(theSecret), Data: map[string][]byte{"ca": ca.CertPEM(), "cert": leaf.CertPEM(), "key": leaf.KeyPEM()}})
	s.setBundle(ca.CertPEM())
	s.replica(s.cluster.Config)

	text := s.start("rotate --emergency --wait " + theSecret).exits(command.ExitOK)
	require.NotContains(t, string(s.webhooks().Webhooks[0].ClientConfig.CABundle), string(ca.CertPEM()))
	require.NotContains(t, text, "another CA")
}
