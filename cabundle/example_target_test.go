package cabundle_test

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/cabundle"
)

func ExampleTarget_Matching() {
	crds := cabundle.CRDConversion("").Matching("app.kubernetes.io/part-of=shop")
	fmt.Println(crds)
	// Output: CustomResourceDefinition/{app.kubernetes.io/part-of=shop}
}

func ExampleField() {
	gateways := schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "gateways"}
	edge := types.NamespacedName{Namespace: "shop", Name: "edge"}
	backends := cabundle.Field(gateways, edge, "spec", "backends", "*", "caBundle")
	clients := cabundle.Field(gateways, edge, "spec", "tls", "ca.crt").PlainPEM()
	fmt.Println(backends)
	fmt.Println(clients)
	// Output:
	// gateways.example.com/shop/edge/spec.backends.*.caBundle
	// gateways.example.com/shop/edge/spec.tls.ca.crt
}
