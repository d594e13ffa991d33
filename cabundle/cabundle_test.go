package cabundle_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/kube/podnamespace/podnamespacetest"
)

func TestNewRefuses(t *testing.T) {
	cfg := &rest.Config{Host: "https://api.invalid"} // New makes no request.
	gateways := schema.GroupVersionResource{Group: "shop.test", Version: "v1", Resource: "gateways"}
	podnamespacetest.OutsidePod(t)
	for want, target := range map[string]cabundle.Target{
		"the target is empty":                      {},
		`"" is not an object's name`:               cabundle.MutatingWebhook(""),
		`"shop/hooks" is not an object's name`:     cabundle.ValidatingWebhook("shop/hooks"),
		"only webhook configurations have entries": cabundle.APIService("v1.shop").AllEntries(),
		"Entries needs at least one name":          cabundle.ValidatingWebhook("hooks").Entries(),
		"namespace is required outside a pod":      cabundle.ConfigMap("", "trust", "ca.crt"),
		`namespace "Shop"`:                         cabundle.ConfigMap("Shop", "trust", "ca.crt"),
		"the name must be empty":                   cabundle.CRDConversion("orders.shop").Matching("app=shop"),
		"would match every object":                 cabundle.CRDConversion("").Matching(" "),
		"unable to parse requirement":              cabundle.CRDConversion("").Matching("app in shop"),
		"only a Field can hold plain PEM":          cabundle.APIService("v1.shop").PlainPEM(),
		"one argument for each field":              cabundle.Field(gateways, types.NamespacedName{Name: "edge"}, "spec.caBundle"),
		"its plural name in lower case":            cabundle.Field(gateways.GroupVersion().WithResource("Gateway"), types.NamespacedName{Name: "edge"}, "ca"),
		`key "a/b"`:                                cabundle.ConfigMap("shop", "trust", "a/b"),
	} {
		_, err := cabundle.New(cfg, cabundle.Options{Target: target})
		require.ErrorContains(t, err, want)
	}

	opts := cabundle.Options{Target: cabundle.ExternalDataProvider("lookup")}
	_, err := cabundle.New(nil, opts)
	require.ErrorContains(t, err, "rest.Config is nil")
	cfg.CAData = []byte("junk")
	_, err = cabundle.New(cfg, opts)
	require.ErrorContains(t, err, "make a client")
}
