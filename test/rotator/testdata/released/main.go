// This program is one replica of the released rotator. The rollout test builds
// it inside a checkout of that release.
//
// It reads its settings from standard input, and runs until that closes. While
// it is ready, it keeps the chain and key that it serves in a file.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/rotator"
)

func main() {
	var in struct {
		Host            string
		CAData          []byte
		Secret, Service types.NamespacedName
		Webhook, Output string
		Settle, Overlap time.Duration
	}
	check(json.NewDecoder(os.Stdin).Decode(&in))
	certs, err := rotator.New(&rest.Config{Host: in.Host, TLSClientConfig: rest.TLSClientConfig{CAData: in.CAData}}, rotator.Options{
		Secret: in.Secret, Service: in.Service, Settle: in.Settle, Overlap: in.Overlap,
		Targets: []cabundle.Target{cabundle.ValidatingWebhook(in.Webhook), cabundle.ConfigMap(in.Secret.Namespace, "trust", "ca.pem")},
	})
	check(err)
	go func() { check(certs.Start(context.Background())) }()
	go func() {
		var saved *tls.Certificate
		for range time.Tick(20 * time.Millisecond) {
			if cert, err := certs.GetCertificate(nil); err == nil && cert != saved && certs.Ready(nil) == nil {
				save(in.Output, cert)
				saved = cert
			}
		}
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func save(path string, cert *tls.Certificate) {
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	check(err)
	data := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	for _, der := range cert.Certificate {
		data = append(data, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	check(os.WriteFile(path+".new", data, 0o600))
	check(os.Rename(path+".new", path))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
