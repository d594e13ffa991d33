// Command consumer uses livecert as another module would: it serves a
// certificate from a webhook server, replaces it, and waits to be served the
// new one. hack/check-install.sh copies it into a scratch module.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/provider"
	// These must resolve and link too.
)

func main() {
	logf.SetLogger(logr.FromSlogHandler(slog.DiscardHandler))
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "livecert-consumer")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	certPath := filepath.Join(dir, "tls.crt")
	keyPath := filepath.Join(dir, "tls.key")

	roots, err := issue(certPath, keyPath)
	if err != nil {
		return err
	}
	watcher, err := certwatcher.New(certPath, keyPath)
	if err != nil {
		return err
	}
	address, err := freeAddress()
	if err != nil {
		return err
	}
	server := webhook.NewServer(webhook.Options{
		Host: address.IP.String(), Port: address.Port, TLSOpts: []func(*tls.Config){provider.ServerTLS(watcher)},
	})
	stopped := make(chan error, 2)
	go func() { stopped <- watcher.WithWatchInterval(time.Hour).Start(ctx) }()
	go func() { stopped <- server.Start(ctx) }()

	if err := awaitHandshake(ctx, address, roots); err != nil {
		return fmt.Errorf("the first certificate: %w", err)
	}
	roots, err = issue(certPath, keyPath)
	if err != nil {
		return err
	}
	if err := awaitHandshake(ctx, address, roots); err != nil {
		return fmt.Errorf("the rotated certificate: %w", err)
	}
	fmt.Println("served the rotated certificate")
	cancel()
	return errors.Join(<-stopped, <-stopped)
}

// issue writes a pair from a new CA, and returns a pool that trusts only that CA.
func issue(certPath, keyPath string) (*x509.CertPool, error) {
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.WriteFile(certPath, cert, 0o600), os.WriteFile(keyPath, key, 0o600)); err != nil {
		return nil, err
	}
	return certutil.NewPoolFromBytes(cert)
}

func freeAddress() (*net.TCPAddr, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	return net.ResolveTCPAddr("tcp", listener.Addr().String())
}

func awaitHandshake(ctx context.Context, address net.Addr, roots *x509.CertPool) error {
	var last error
	err := wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		var conn *tls.Conn
		conn, last = tls.Dial("tcp", address.String(), &tls.Config{RootCAs: roots})
		if last == nil {
			_ = conn.Close()
		}
		return last == nil, nil
	})
	return errors.Join(err, last)
}
