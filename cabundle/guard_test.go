package cabundle_test

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

type noRequests struct{ t *testing.T }

func (n noRequests) RoundTrip(*http.Request) (*http.Response, error) {
	n.t.Error("a request was made before Start")
	return nil, errors.ErrUnsupported
}

func TestGuardBeforeStart(t *testing.T) {
	cfg := &rest.Config{Host: "https://api.invalid", WrapTransport: func(http.RoundTripper) http.RoundTripper { return noRequests{t} }}
	source, err := provider.Static(testcerts.NewCA("ca").Leaf().TLS())
	require.NoError(t, err)
	hooks := cabundle.ValidatingWebhook("hooks")
	targets := []cabundle.Target{hooks}

	for want, opts := range map[string]cabundle.GuardOptions{
		"needs Targets":                   {},
		"Targets[1]: the target is empty": {Targets: []cabundle.Target{hooks, {}}},
		"listed twice":                    {Targets: []cabundle.Target{hooks, hooks}},
		"Settle is negative":              {Targets: targets, Settle: -time.Second},
		"Overlap is negative":             {Targets: targets, Overlap: -time.Second},
	} {
		_, err := cabundle.Guard(cfg, source, opts)
		require.ErrorContains(t, err, want)
	}
	opts := cabundle.GuardOptions{Targets: targets, Inject: true}
	_, err = cabundle.Guard(nil, source, opts)
	require.ErrorContains(t, err, "rest.Config is nil")
	_, err = cabundle.Guard(cfg, nil, opts)
	require.ErrorContains(t, err, "nil provider")

	p, err := cabundle.Guard(cfg, source, opts)
	require.NoError(t, err)
	require.ErrorContains(t, p.Ready(nil), "ValidatingWebhookConfiguration/hooks: it has not been read yet")
}
