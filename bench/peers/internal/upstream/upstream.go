// Package upstream runs controller-runtime's watcher as a replica of a fleet.
package upstream

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"os"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/cachange"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

type replica struct {
	provider.CertificateProvider
	watcher *certwatcher.CertWatcher
}

// Open watches the pod's volume. The replica is always ready.
func Open(pod cachange.Pod) (provider.CertificateProvider, error) {
	alwaysReady, err := provider.Static(testcerts.SelfSigned(testcerts.Spec{}).TLS())
	if err != nil {
		return nil, err
	}
	watcher, err := certwatcher.New(pod.Volume.Path(testfs.CertName), pod.Volume.Path(testfs.KeyName))
	return replica{alwaysReady, watcher}, err
}

func (r replica) Start(ctx context.Context) error { return r.watcher.Start(ctx) }

func (r replica) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	return r.watcher.GetCertificate(hello)
}

// Quietly is for runs with refused handshakes, each of which net/http logs.
func Quietly(tb testing.TB) {
	log.SetOutput(io.Discard)
	tb.Cleanup(func() { log.SetOutput(os.Stderr) })
}
