package rotator_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/fixture"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

// elsewhere returns a namespace whose ConfigMaps the scene's webhook does not judge.
func elsewhere(s *scene) *fixture.Namespace { return fixture.New(s.t, s.Cluster, serviceName) }

func TestRotationKeepsEveryOtherByteOfABundle(t *testing.T) {
	const unparsable = "-----BEGIN CERTIFICATE-----\nbm90IGZvciBHbw==\n-----END CERTIFICATE-----\n"
	theirs := "# The company's root\n" + string(testcerts.NewCA("theirs").CertPEM()) + "# For the Java clients\n" + unparsable

	s := parallelScene(t, quickly)
	s.SetBundle([]byte(theirs))
	shared := &corev1.ConfigMap{ObjectMeta: elsewhere(s).Meta("trust"), Data: map[string]string{"ca.crt": theirs}}
	s.Create(shared)
	s.options.Targets = append(s.options.Targets, cabundle.ConfigMap(shared.Namespace, "trust", "ca.crt"))
	s.startReady(1)
	s.rotate()

	want := theirs + string(pemread.EncodeCertificates(s.signer()))
	assert.Equal(t, want, string(s.Bundle()))
	awaitNoError(t, func(ctx context.Context) error {
		if err := s.Cluster.Client.Get(ctx, client.ObjectKeyFromObject(shared), shared); err != nil {
			return err
		}
		if shared.Data["ca.crt"] != want {
			return fmt.Errorf("the ConfigMap holds %q", shared.Data["ca.crt"])
		}
		return nil
	})
}

const crdOfAnotherServer = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: others.NAMESPACE.livecert.test}
spec:
  group: NAMESPACE.livecert.test
  scope: Namespaced
  names: {kind: Other, plural: others}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: NAMESPACE, name: theirs}}}
`

func TestRotationLeavesAloneWhatIsNotItsBundle(t *testing.T) {
	s := parallelScene(t, quickly)
	settings := &corev1.ConfigMap{
		ObjectMeta: elsewhere(s).Meta("settings"),
		Data:       map[string]string{"config.yaml": "debug: true\n", "ca.crt": string(testcerts.NewCA("theirs").CertPEM())},
	}
	s.Create(settings)
	applied, err := s.Cluster.Apply(t.Context(), []byte(strings.ReplaceAll(crdOfAnotherServer, "NAMESPACE", s.Name)))
	require.NoError(t, err)
	s.options.Targets = append(s.options.Targets,
		cabundle.ConfigMap(settings.Namespace, "settings", "config.yaml"),
		cabundle.Field(corev1.SchemeGroupVersion.WithResource("configmaps"), client.ObjectKeyFromObject(settings), "data", "ca.crt"),
		cabundle.CRDConversion(applied[0].GetName()))

	r := s.startReady(1)
	s.awaitWarning(r, "data.config.yaml holds text with no PEM in it")
	s.awaitWarning(r, "add PlainPEM()")
	s.awaitWarning(r, "which call theirs.")
	s.rotate()

	version := settings.ResourceVersion
	require.NoError(t, s.Cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(settings), settings))
	assert.Equal(t, version, settings.ResourceVersion)
	var crd apiextensionsv1.CustomResourceDefinition
	require.NoError(t, s.Cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(applied[0]), &crd))
	assert.Empty(t, crd.Spec.Conversion.Webhook.ClientConfig.CABundle)
}
