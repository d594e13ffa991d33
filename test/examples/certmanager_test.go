package examples_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/test/internal/rig"
)

const schemalessCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.cert-manager.io}
spec:
  group: cert-manager.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`

func certManagerObject(kind string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion("cert-manager.io/v1")
	object.SetKind(kind)
	return object
}

// The test plays cert-manager, going by the manifest's Certificate.
func TestOperatorWithCertManager(t *testing.T) {
	cluster := suite.Cluster(t)
	for _, kind := range []string{"Issuer", "Certificate"} {
		_, err := cluster.Apply(t.Context(), fmt.Appendf(nil, schemalessCRD, kind, strings.ToLower(kind)+"s"))
		require.NoError(t, err)
		require.NoError(t, testcluster.Await(t.Context(), func(ctx context.Context) error {
			probe := certManagerObject(kind)
			probe.SetNamespace("default")
			probe.SetName("probe")
			return cluster.Client.Create(ctx, probe, client.DryRunAll)
		}))
	}
	o := deploy(t, "cert-manager.yaml")
	certificate := certManagerObject("Certificate")
	require.NoError(t, cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: o.ns.Name, Name: "webhook"}, certificate))
	secretName, _, _ := unstructured.NestedString(certificate.Object, "spec", "secretName")
	hosts, _, _ := unstructured.NestedStringSlice(certificate.Object, "spec", "dnsNames")
	issue := func() *testcerts.Cert {
		cert := testcerts.SelfSigned(testcerts.Spec{Hosts: hosts})
		o.ns.Put(t, secretName, rig.Data{"tls.crt": cert.CertPEM(), "tls.key": cert.KeyPEM(), "ca.crt": cert.CertPEM()})
		return cert
	}
	inject := func(cas ...*testcerts.Cert) {
		o.patchClientConfig(t, "caBundle", strconv.Quote(base64.StdEncoding.EncodeToString(testcerts.Bundle(cas...))))
	}

	o.start(t, "--cert-source=cert-manager")
	o.route(t)
	first := issue()
	rig.AwaitError(t, "the bundle is empty", rig.Probe(o.probeAddr, "/readyz/livecert-default"))
	inject(first)
	rig.Await(t, o.ready)
	o.awaitAdmission(t)

	second := issue()
	rig.AwaitTrue(t, "the renewal to be held back", func() bool { return strings.Contains(o.output(), "is held back") })
	rig.AwaitServed(t, o.webhookAddr, first, first)
	inject(first, second)
	rig.AwaitServed(t, o.webhookAddr, second, second)
	o.awaitAdmission(t)
}
