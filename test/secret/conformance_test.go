package secret_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/secret"
	"github.com/livecert/livecert/test/internal/rig"
)

func TestConformance(t *testing.T) {
	suite.Cluster(t)
	conformance.Run(t, conformance.Harness{New: newStorage})
}

func newStorage(t *testing.T, slots int) conformance.Subject {
	t.Helper()
	ns := rig.NewNamespace(t, &suite)
	// The administrator's connection is open already, so it is not taken for a leak.
	proxy := rig.Proxy(t, ns.Cluster.Config)
	names := make([]string, slots)
	for slot := range names {
		names[slot] = fmt.Sprint("slot-", slot)
	}
	breakWatch := func(end func()) func(func()) {
		return func(unseen func()) {
			proxy.HoldEvents()
			defer proxy.ReleaseEvents()
			unseen()
			end()
		}
	}
	return conformance.Subject{
		Write: func(slot int, pair conformance.Pair) error {
			return ns.Write(names[slot], rig.Data{"tls.crt": pair.Cert, "tls.key": pair.Key})
		},
		Delete: func(slot int) error {
			return ns.Cluster.Clientset.CoreV1().Secrets(ns.Name).Delete(t.Context(), names[slot], metav1.DeleteOptions{})
		},
		Open: func(hooks conformance.Hooks) (provider.CertificateProvider, error) {
			cfg := rest.CopyConfig(proxy.Config)
			cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return afterList{next, hooks.AfterRead} })
			return secret.New(cfg, secret.Options{Namespace: ns.Name, Names: names, Logger: hooks.Logger, OnError: hooks.OnError})
		},
		Overflow: breakWatch(func() {
			rig.AwaitTrue(t, "an open watch", func() bool { return proxy.Watches() >= slots })
			require.NoError(t, proxy.FailWatches(apierrors.NewResourceExpired("too old resource version").Status()))
		}),
		CloseWatch: breakWatch(proxy.Cut),
	}
}

// afterList runs a function once the server has answered a list.
type afterList struct {
	next http.RoundTripper
	run  func()
}

func (a afterList) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := a.next.RoundTrip(req)
	if err == nil && !req.URL.Query().Has("watch") {
		a.run()
	}
	return resp, err
}
