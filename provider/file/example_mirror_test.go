package file_test

import (
	"context"
	"log"

	"github.com/livecert/livecert/provider/file"
)

// A sidecar under another user reads the key through the pod's fsGroup.
func ExampleMirrorWith() {
	ctx := context.Background()
	certs, err := file.New(file.Options{Pairs: []file.Pair{{Cert: "/tls/key-and-chain.pem"}}})
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = certs.Start(ctx) }()

	err = file.MirrorWith(ctx, certs, "/var/run/tls", file.MirrorOptions{KeyMode: 0o640})
	if err != nil {
		log.Fatal(err)
	}
}
