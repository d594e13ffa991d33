package file_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// Any Go server can serve from files.
func Example() {
	ctx := context.Background()

	certs, err := file.New(file.Options{
		Pairs: []file.Pair{{Cert: "/tls/tls.crt", Key: "/tls/tls.key"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = certs.Start(ctx) }()

	server := &http.Server{Addr: ":8443", TLSConfig: &tls.Config{}, ReadHeaderTimeout: time.Minute}
	provider.ServerTLS(certs)(server.TLSConfig)
	log.Fatal(server.ListenAndServeTLS("", ""))
}

// Code that wants paths gets them from any provider.
func ExampleMirror() {
	ctx := context.Background()
	certs, err := file.New(file.Options{Pairs: []file.Pair{{Cert: "/tls/key-and-chain.pem"}}})
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = certs.Start(ctx) }()

	if err := file.Mirror(ctx, certs, "/var/run/tls"); err != nil {
		log.Fatal(err)
	}
}

// With AllowMissing, the provider waits for a Secret that is issued later.
func ExampleNew_allowMissing() {
	dir, err := os.MkdirTemp("", "tls")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	certs, err := file.New(file.Options{
		Pairs:        []file.Pair{{Cert: dir + "/tls.crt", Key: dir + "/tls.key"}},
		AllowMissing: true,
	})
	if err != nil {
		panic(err)
	}
	defer func() { _ = certs.Close() }()
	go func() { _ = certs.Start(context.Background()) }()
	fmt.Println("ready:", certs.Ready(nil) == nil)

	// This stands in for the kubelet.
	issued := testcerts.NewCA("root").Leaf("hook.example.svc")
	if err := testfs.NewVolume(dir).Write(testfs.PairFiles(issued)); err != nil {
		panic(err)
	}

	snapshot := certs.Snapshot()
	for ; len(snapshot.Certificates) == 0; snapshot = certs.Snapshot() {
		<-snapshot.Changed()
	}
	fmt.Println("ready:", certs.Ready(nil) == nil)
	fmt.Println("serving:", snapshot.Certificates[0].TLS.Leaf.DNSNames)
	// Output:
	// ready: false
	// ready: true
	// serving: [hook.example.svc]
}
