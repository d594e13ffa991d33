package rotator_test

import (
	"crypto/x509"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/kube/podnamespace/podnamespacetest"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

func validOptions() rotator.Options {
	return rotator.Options{Secret: types.NamespacedName{Namespace: "shop", Name: "tls"}, Service: types.NamespacedName{Name: "hook"}}
}

// unstarted is never dialled, since New makes no request.
func unstarted() *rest.Config { return &rest.Config{Host: "https://api.invalid"} }

func TestNewRefuses(t *testing.T) {
	podnamespacetest.OutsidePod(t)
	type options = rotator.Options
	extra := func(c rotator.Certificate) func(*options) {
		return func(o *options) { o.Certificates = []rotator.Certificate{c} }
	}
	targets := func(targets ...cabundle.Target) func(*options) { return func(o *options) { o.Targets = targets } }
	other, client := types.NamespacedName{Name: "other"}, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	hooks := cabundle.ValidatingWebhook("hooks")

	for want, edit := range map[string]func(*options){
		"Secret.Namespace is required outside a pod": func(o *options) { o.Secret.Namespace = "" },
		"Secret.Name is empty":                       func(o *options) { o.Secret.Name = "" },
		`Secret.Name "a/b" is invalid`:               func(o *options) { o.Secret.Name = "a/b" },
		"set Service, DNSNames or IPAddresses":       func(o *options) { o.Service.Name = "" },
		"Service.Name is empty":                      func(o *options) { o.Service = types.NamespacedName{Namespace: "shop"} },
		`Service.Name "a.svc" is invalid`:            func(o *options) { o.Service.Name = "a.svc" },
		"Services[1].Name is empty":                  func(o *options) { o.Services = []types.NamespacedName{other, {}} },
		`DNSNames[1] "hook:443" is invalid`:          func(o *options) { o.DNSNames = []string{"hook", "hook:443"} },
		"DNSNames[0] is empty":                       func(o *options) { o.DNSNames = []string{""} },
		"IPAddresses[0] is not an IP address":        func(o *options) { o.IPAddresses = []net.IP{net.ParseIP("nonsense")} },
		"may be in Usages":                           func(o *options) { o.Usages = []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning} },

		"Certificates[0]: the Secret shop/tls is used twice": extra(rotator.Certificate{Secret: validOptions().Secret, DNSNames: []string{"a"}}),
		"Certificates[0]: set Service":                       extra(rotator.Certificate{Secret: other, CommonName: "a server"}),
		"Certificates[0]: set CommonName":                    extra(rotator.Certificate{Secret: other, Usages: client}),
		"Certificates[0]: only valid UTF-8":                  extra(rotator.Certificate{Secret: other, Usages: client, CommonName: "\xff"}),

		"Targets[0]: the target is empty": targets(cabundle.Target{}),
		"hooks is listed twice":           targets(hooks, hooks.Optional()),

		"CALifetime is -1h0m0s":       func(o *options) { o.CALifetime = -time.Hour },
		"CALifetime is 365ns":         func(o *options) { o.CALifetime = 365 },
		"LeafLifetime is 1s":          func(o *options) { o.LeafLifetime = time.Second },
		"Settle time is negative":     func(o *options) { o.Settle = -1 },
		"Overlap time is negative":    func(o *options) { o.Overlap = -1 },
		"not under a third":           func(o *options) { o.CALifetime, o.Settle, o.Overlap = 30*time.Second, 4*time.Second, 6*time.Second },
		`KeyType "DSA" is not one of`: func(o *options) { o.KeyType = "DSA" },

		"Labels":      func(o *options) { o.Labels = map[string]string{"team": "not a label"} },
		"Annotations": func(o *options) { o.Annotations = map[string]string{"a/b/c": ""} },
		"uid": func(o *options) {
			o.Owner = &metav1.OwnerReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "operator"}
		},
	} {
		t.Run(want, func(t *testing.T) {
			opts := validOptions()
			edit(&opts)
			p, err := rotator.New(unstarted(), opts)
			require.ErrorContains(t, err, want)
			assert.Nil(t, p)
		})
	}
}

func TestNewRefusesABadConfig(t *testing.T) {
	_, err := rotator.New(nil, validOptions())
	require.ErrorContains(t, err, "rest.Config is nil")
	cfg := unstarted()
	cfg.CAData = []byte("junk")
	_, err = rotator.New(cfg, validOptions())
	require.ErrorContains(t, err, "make a client")
}

func TestNewAccepts(t *testing.T) {
	for name, edit := range map[string]func(*rotator.Options){
		"the least":                  func(*rotator.Options) {},
		"names as people write them": func(o *rotator.Options) { o.DNSNames = []string{"Hook.Example.", "*.example.com", "::1"} },
		"a lifetime of seconds":      func(o *rotator.Options) { o.CALifetime = 3 * time.Second },
		"a rotation that barely fits": func(o *rotator.Options) {
			o.CALifetime, o.Settle, o.Overlap = 30*time.Second, 4*time.Second-1, 6*time.Second
		},
		"a leaf that the CA will cap": func(o *rotator.Options) { o.CALifetime, o.LeafLifetime = time.Hour, 2*time.Hour },
		"two keys of the same ConfigMap": func(o *rotator.Options) {
			o.Targets = []cabundle.Target{cabundle.ConfigMap("shop", "trust", "a"), cabundle.ConfigMap("shop", "trust", "b")}
		},
	} {
		t.Run(name, func(t *testing.T) {
			opts := validOptions()
			edit(&opts)
			p, err := rotator.New(unstarted(), opts)
			require.NoError(t, err)
			require.Error(t, p.Ready(nil))
			_, err = p.GetCertificate(nil)
			require.ErrorIs(t, err, provider.ErrNoCertificate)
		})
	}
}
