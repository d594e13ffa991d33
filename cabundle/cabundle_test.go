package cabundle_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle"
)

func TestNewRefuses(t *testing.T) {
	cfg := &rest.Config{Host: "https://api.invalid"} // New makes no request.
	for want, target := range map[string]cabundle.Target{
		"the target is empty":                      {},
		`"" is not an object's name`:               cabundle.MutatingWebhook(""),
		`"shop/hooks" is not an object's name`:     cabundle.ValidatingWebhook("shop/hooks"),
		"only webhook configurations have entries": cabundle.APIService("v1.shop").AllEntries(),
		"Entries needs at least one name":          cabundle.ValidatingWebhook("hooks").Entries(),
		`namespace ""`:                             cabundle.ConfigMap("", "trust", "ca.crt"),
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
