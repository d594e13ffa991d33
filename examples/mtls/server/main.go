// Command server is a plain net/http server that requires client certificates.
// Its own certificate and the CAs that it trusts follow their files.
package main

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8443", "address to listen on")
	cert := flag.String("cert", "server.crt", "the server's certificate chain")
	key := flag.String("key", "server.key", "its private key")
	ca := flag.String("ca", "ca.crt", "the CAs that clients must chain to")
	flag.Parse()
	if err := run(*addr, file.Options{Pairs: []file.Pair{{Cert: *cert, Key: *key}}, CA: *ca}); err != nil {
		log.Fatal(err)
	}
}

func run(addr string, files file.Options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	certs, err := file.New(files)
	if err != nil {
		return err
	}
	go func() { _ = certs.Start(ctx) }() // Only a second Start can fail.

	// Name the protocols: net/http adds h2 only to its own copy of this config,
	// which WithClientCAs never sees.
	config := &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	provider.ServerTLS(certs, provider.WithClientCAs(certs))(config)

	server := &http.Server{Addr: addr, Handler: http.HandlerFunc(greet), TLSConfig: config, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ListenAndServeTLS("", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func greet(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprintf(w, "hello, %s", r.TLS.PeerCertificates[0].Subject.CommonName)
}
