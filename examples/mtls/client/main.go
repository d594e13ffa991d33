// Command client calls the example server again and again, with a client
// certificate and roots that follow their files.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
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
	url := flag.String("url", "https://127.0.0.1:8443", "the server")
	every := flag.Duration("every", time.Second, "pause between calls")
	cert := flag.String("cert", "client.crt", "the client's certificate chain")
	key := flag.String("key", "client.key", "its private key")
	ca := flag.String("ca", "ca.crt", "the CAs that the server must chain to")
	flag.Parse()
	if err := run(*url, *every, file.Options{Pairs: []file.Pair{{Cert: *cert, Key: *key}}, CA: *ca}); err != nil {
		log.Fatal(err)
	}
}

func run(url string, every time.Duration, files file.Options) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	certs, err := file.New(files)
	if err != nil {
		return err
	}
	go func() { _ = certs.Start(ctx) }() // Only a second Start can fail.

	dialer, err := provider.NewDialer(provider.ClientOptions{Certificates: certs, RootCAs: certs})
	if err != nil {
		return err
	}
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{
		DialTLSContext: dialer.DialContext,
		// Only a new connection shows a new certificate. A real client would keep them.
		DisableKeepAlives: true,
	}}

	for {
		if err := call(client, url); err != nil {
			log.Print(err)
		}
		select {
		case <-time.After(every):
		case <-ctx.Done():
			return nil
		}
	}
}

func call(client *http.Client, url string) error {
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.TLS == nil {
		return fmt.Errorf("%s is not an https URL", url)
	}
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	fmt.Printf("%s says: %s\n", resp.TLS.PeerCertificates[0].Subject.CommonName, body)
	return nil
}
