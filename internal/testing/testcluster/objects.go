package testcluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Namespace creates a namespace with a new name, and returns that name.
func (c *Cluster) Namespace(ctx context.Context) (string, error) {
	ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	err := c.Client.Create(ctx, ns)
	return ns.Name, err
}

// Apply applies the YAML documents of manifests in order, as kubectl's
// server-side apply would, and refuses unknown fields. It returns the objects
// as they were stored.
func (c *Cluster) Apply(ctx context.Context, manifests []byte) ([]*unstructured.Unstructured, error) {
	var applied []*unstructured.Unstructured
	documents := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifests), 4096)
	for {
		object := &unstructured.Unstructured{}
		switch err := documents.Decode(&object.Object); {
		case errors.Is(err, io.EOF):
			return applied, nil
		case err != nil:
			return applied, fmt.Errorf("parse manifest %d: %w", len(applied)+1, err)
		case len(object.Object) == 0:
			continue
		}
		if err := c.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("testcluster")); err != nil {
			return applied, fmt.Errorf("apply %s %s: %w", object.GetKind(), object.GetName(), err)
		}
		applied = append(applied, object)
	}
}

// LoopbackService makes the API server reach the named Service on this
// machine, at the port that a webhook's or APIService's reference gives. It
// still sends and verifies the name name.namespace.svc. An existing Service of
// that name is replaced.
func (c *Cluster) LoopbackService(ctx context.Context, namespace, name string) error {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"},
	}
	if err := c.Client.Delete(ctx, service); client.IgnoreNotFound(err) != nil {
		return err
	}
	return c.Client.Create(ctx, service)
}
