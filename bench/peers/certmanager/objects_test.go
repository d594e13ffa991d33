package certmanager_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/bench/internal/rig"
)

const (
	selfSigned = "selfsigned-issuer"
	// ca names a Certificate, its Secret and the Issuer that signs with it.
	ca = "ca"
)

func (o *operator) apply(kind, name, spec string) {
	_, err := o.cluster.Apply(o.t.Context(), fmt.Appendf(nil,
		"---\n{apiVersion: cert-manager.io/v1, kind: %s, metadata: {namespace: %s, name: %s}, spec: {%s}}", kind, o.namespace, name, spec))
	require.NoError(o.t, err)
}

// applyServingCert applies the Certificate of kubebuilder's scaffold, with more fields if given.
func (o *operator) applyServingCert(issuer, host, more string) {
	o.apply("Certificate", servingCert,
		fmt.Sprintf("dnsNames: [%s, %[1]s.cluster.local], issuerRef: {kind: Issuer, name: %s}, secretName: %s, %s", host, issuer, secretName, more))
}

// scaffold deploys the operator with a SelfSigned issuer.
func (o *operator) scaffold(more string) {
	o.apply("Issuer", selfSigned, "selfSigned: {}")
	o.applyServingCert(selfSigned, o.host(), more)
	o.deploy()
}

// underCA deploys the operator with a CA issuer, whose own CA is self-signed.
func (o *operator) underCA(more string) {
	o.apply("Issuer", selfSigned, "selfSigned: {}")
	o.apply("Certificate", ca, fmt.Sprintf("isCA: true, commonName: shop-ca, issuerRef: {name: %s}, secretName: %s, %s", selfSigned, ca, more))
	o.secret(ca)
	o.apply("Issuer", ca, "ca: {secretName: "+ca+"}")
	o.applyServingCert(ca, o.host(), more)
	o.deploy()
}

func (o *operator) certificate(name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion("cert-manager.io/v1")
	object.SetKind("Certificate")
	object.SetNamespace(o.namespace)
	object.SetName(name)
	return object
}

// renew does what "cmctl renew" does, once the last issuance has ended.
func (o *operator) renew(name string) {
	rig.Await(o.t, func(ctx context.Context) error {
		object := o.certificate(name)
		if err := o.cluster.Client.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		conditions, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
		// Until cert-manager has discarded the last request's key, it may do so under the next one.
		_, hasKey, _ := unstructured.NestedString(object.Object, "status", "nextPrivateKeySecretName")
		if hasKey || slices.ContainsFunc(conditions, func(c any) bool { return c.(map[string]any)["type"] == "Issuing" }) {
			return errors.New("it is still being issued")
		}
		conditions = append(conditions, map[string]any{
			"type": "Issuing", "status": "True", "reason": "ManuallyTriggered",
			"observedGeneration": object.GetGeneration(), "lastTransitionTime": time.Now().UTC().Format(time.RFC3339),
		})
		return errors.Join(unstructured.SetNestedSlice(object.Object, conditions, "status", "conditions"), o.cluster.Client.Status().Update(ctx, object))
	})
}

func (o *operator) patch(object client.Object, merge string) {
	require.NoError(o.t, o.cluster.Client.Patch(o.t.Context(), object, client.RawPatch(types.MergePatchType, []byte(merge))))
}

func (o *operator) removeAnnotation(object client.Object, key string) {
	require.Contains(o.t, object.GetAnnotations(), key)
	o.patch(object, fmt.Sprintf(`{"metadata":{"annotations":{%q:null}}}`, key))
}
