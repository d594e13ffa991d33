package peers_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"testing"
	"time"

	certcontroller "github.com/open-policy-agent/cert-controller/pkg/rotator"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

const (
	caName = "webhook-ca"
	// lookahead is how long before its expiry cert-controller replaces a CA.
	lookahead = 90 * 24 * time.Hour
)

// startCertController runs one replica. Its settings are the defaults, except
// that it checks its certificates ten times a second and not twice a day.
func (w *webhook) startCertController(number int, cfg *rest.Config, mountDir string) (stop func()) {
	mgr, err := manager.New(cfg, manager.Options{Metrics: server.Options{BindAddress: "0"}})
	require.NoError(w.tb, err)
	require.NoError(w.tb, certcontroller.AddRotator(mgr, &certcontroller.CertRotator{
		SecretKey:              w.secret,
		CertDir:                mountDir,
		CAName:                 caName,
		DNSName:                w.host(),
		Webhooks:               []certcontroller.WebhookInfo{{Name: w.configName(), Type: certcontroller.Validating}},
		IsReady:                make(chan struct{}),
		RotationCheckFrequency: 100 * time.Millisecond,
		// Names must be unique within a process.
		ControllerName: fmt.Sprintf("%s-%d", w.secret.Namespace, number),
	}))
	return rig.Run(w.tb, mgr.Start)
}

func issueAsCertController(tb testing.TB, host string, lifetime time.Duration) (ca *certcontroller.KeyPairArtifacts, certPEM, keyPEM []byte) {
	issuer := certcontroller.CertRotator{CAName: caName, DNSName: host, ExtKeyUsages: &[]x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	begin, end := time.Now().Add(-time.Hour), time.Now().Add(lifetime)
	ca, err := issuer.CreateCACert(begin, end)
	require.NoError(tb, err)
	certPEM, keyPEM, err = issuer.CreateCertPEM(ca, begin, end)
	require.NoError(tb, err)
	return ca, certPEM, keyPEM
}

// startRotator runs one replica of ours, and waits until it is ready.
func (w *webhook) startRotator(cfg *rest.Config) provider.CertificateProvider {
	p, err := rotator.New(cfg, rotator.Options{
		Secret:  w.secret,
		Service: types.NamespacedName{Name: serviceName},
		Targets: []cabundle.Target{cabundle.ValidatingWebhook(w.configName())},
		Settle:  time.Second,
		Overlap: 8 * time.Second,
	})
	require.NoError(w.tb, err)
	rig.Serve(w.tb, p)
	return p
}

func (w *webhook) annotate(key, value string) {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, key, value)
	require.NoError(w.tb, w.cluster.Client.Patch(w.tb.Context(), w.readSecret(), client.RawPatch(types.MergePatchType, patch)))
}

// mount plays the kubelet: each version of the Secret reaches dir after lag.
// It returns controller-runtime's watcher on those files.
func (w *webhook) mount(dir string, lag time.Duration) replica {
	volume := testfs.NewVolume(dir)
	rig.Await(w.tb, func(context.Context) error {
		data := w.readSecret().Data
		if len(data[corev1.TLSCertKey]) == 0 {
			return errors.New("the Secret has no certificate")
		}
		return volume.Write(data)
	})
	rig.Run(w.tb, func(ctx context.Context) error {
		type version struct {
			files testfs.Files
			due   time.Time
		}
		var pending []version
		for ticks := time.Tick(100 * time.Millisecond); ; <-ticks {
			var secret corev1.Secret
			if err := w.cluster.Client.Get(ctx, w.secret, &secret); ctx.Err() != nil {
				return nil //nolint:nilerr // Being stopped is no failure.
			} else if err != nil {
				return err
			}
			pending = append(pending, version{secret.Data, time.Now().Add(lag)})
			for ; len(pending) > 0 && !time.Now().Before(pending[0].due); pending = pending[1:] {
				if err := volume.Write(pending[0].files); err != nil {
					return err
				}
			}
		}
	})
	watcher, err := certwatcher.New(volume.Path(corev1.TLSCertKey), volume.Path(corev1.TLSPrivateKeyKey))
	require.NoError(w.tb, err)
	// Its watches can miss a swap, and its default poll would add up to 10 s to lag.
	rig.Run(w.tb, watcher.WithWatchInterval(100*time.Millisecond).Start)
	return watcher
}

// awaitNewCA waits until the webhook no longer trusts the CA in oldPEM, and all
// replicas serve a certificate from one that it does trust.
func (w *webhook) awaitNewCA(oldPEM []byte, replicas []replica) {
	old, _ := pem.Decode(oldPEM)
	require.NotNil(w.tb, old)
	rig.Await(w.tb, func(context.Context) error {
		bundle := w.readConfig().Webhooks[0].ClientConfig.CABundle
		if bytes.Contains(bundle, pem.EncodeToMemory(old)) {
			return errors.New("the old CA is still trusted")
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(bundle)
		for _, r := range replicas {
			cert, err := r.GetCertificate(&tls.ClientHelloInfo{ServerName: w.host()})
			if err != nil {
				return err
			}
			if _, err := cert.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: w.host()}); err != nil {
				return err
			}
		}
		return nil
	})
}
