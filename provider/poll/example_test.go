package poll_test

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/poll"
)

func ExampleNew() {
	// This stands in for a client of Vault or of an HTTP endpoint.
	issued := testcerts.NewCA("root").Leaf("hook.example.svc")
	download := func(ctx context.Context) (chain, key []byte, err error) {
		return issued.CertPEM(), issued.KeyPEM(), ctx.Err()
	}

	certs, err := poll.New(func(ctx context.Context) (provider.Content, error) {
		chain, key, err := download(ctx)
		return provider.Content{Pairs: []provider.Pair{{
			Cert: provider.Blob{Name: "vault chain", Data: chain},
			Key:  provider.Blob{Name: "vault key", Data: key},
		}}}, err
	}, poll.Options{Interval: 5 * time.Minute})
	if err != nil {
		panic(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() { _ = certs.Start(ctx) }()

	snapshot := certs.Snapshot()
	for ; len(snapshot.Certificates) == 0; snapshot = certs.Snapshot() {
		<-snapshot.Changed()
	}
	fmt.Println(snapshot.Certificates[0].TLS.Leaf.DNSNames)
	// Output: [hook.example.svc]
}

func ExampleNewFiles() {
	dir, err := os.MkdirTemp("", "nfs")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := testfs.NewVolume(dir).Write(testfs.PairFiles(testcerts.NewCA("root").Leaf("hook.example.svc"))); err != nil {
		panic(err)
	}

	certs, err := poll.NewFiles(poll.FileOptions{
		Pairs:    []poll.Pair{{Cert: dir + "/tls.crt", Key: dir + "/tls.key"}},
		Interval: 5 * time.Second,
	})
	if err != nil {
		panic(err)
	}

	// It serves already. Start makes it follow changes.
	cert, err := certs.GetCertificate(nil)
	if err != nil {
		panic(err)
	}
	fmt.Println(cert.Leaf.DNSNames)
	// Output: [hook.example.svc]
}
