package provider_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"sync"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// store stands for any secret store that can say when it has changed.
type store struct {
	mu        sync.Mutex
	cert, key []byte
	changes   chan struct{}
}

func newStore() *store { return &store{changes: make(chan struct{}, 1)} }

func (s *store) put(cert, key []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cert, s.key = cert, key
	select {
	case s.changes <- struct{}{}:
	default:
	}
}

// Load says what is there.
func (s *store) Load(context.Context) (provider.Content, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return provider.Content{Pairs: []provider.Pair{{
		Cert: provider.Blob{Name: "store/cert", Data: s.cert},
		Key:  provider.Blob{Name: "store/key", Data: s.key},
	}}}, nil
}

// Watch says when to look again.
func (s *store) Watch(ctx context.Context, n provider.Notifier) error {
	n.Watching()
	for {
		select {
		case <-s.changes:
			n.Changed()
		case <-ctx.Done():
			return nil
		}
	}
}

// issued returns a provider of new certificates for name, one from each CA.
func issued(name string, cas ...*testcerts.Cert) provider.CertificateProvider {
	var certs []tls.Certificate
	for _, ca := range cas {
		certs = append(certs, ca.Leaf(name).TLS())
	}
	return must(provider.Static(certs...))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A source has two methods, Load and Watch. The provider does the rest.
func ExampleSource() {
	source, cert := newStore(), testcerts.NewCA("root").Leaf("hook.example.com")
	source.put(cert.CertPEM(), cert.KeyPEM())
	certs := must(provider.New(source, provider.Options{}))

	// Start would read it too, but in the background.
	fmt.Println("first read:", certs.Reload(context.Background()))
	source.put([]byte("garbage"), cert.KeyPEM())
	fmt.Println("second read failed:", certs.Reload(context.Background()) != nil)
	fmt.Println("serving:", must(certs.GetCertificate(nil)).Leaf.DNSNames)
	// Output:
	// first read: <nil>
	// second read failed: true
	// serving: [hook.example.com]
}

func ExampleSnapshot_Changed() {
	source, cert := newStore(), testcerts.NewCA("root").Leaf("hook.example.com")
	certs := must(provider.New(source, provider.Options{}))
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() { _ = certs.Start(ctx) }()
	go source.put(cert.CertPEM(), cert.KeyPEM())

	s := certs.Snapshot()
	for len(s.Certificates) == 0 {
		<-s.Changed()
		s = certs.Snapshot()
	}
	fmt.Println(s.Certificates[0].Source, s.Certificates[0].TLS.Leaf.DNSNames)
	// Output: store/cert [hook.example.com]
}

func ExampleChain() {
	source, cert := newStore(), testcerts.NewCA("primary CA").Leaf("hook.example.com")
	primary := must(provider.New(source, provider.Options{}))
	lastResort := issued("hook.example.com", testcerts.NewCA("last resort CA"))

	certs, err := provider.Chain(primary, lastResort)
	if err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() { _ = certs.Start(ctx) }()
	fmt.Println(must(certs.GetCertificate(nil)).Leaf.Issuer)

	source.put(cert.CertPEM(), cert.KeyPEM())
	for s := certs.Snapshot(); len(s.Certificates) < 2; s = certs.Snapshot() {
		<-s.Changed()
	}
	fmt.Println(must(certs.GetCertificate(nil)).Leaf.Issuer)
	// Output:
	// CN=last resort CA
	// CN=primary CA
}

func ExampleSelect() {
	all := issued("hook.example.com", testcerts.NewCA("Old CA"), testcerts.NewCA("New CA"))

	certs, err := provider.Select(all, provider.SelectOptions{
		Strict:        true,
		DefaultName:   "hook.example.com",
		PreferIssuers: []provider.Issuer{{Subject: "New CA"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(must(certs.GetCertificate(&tls.ClientHelloInfo{ServerName: "hook.example.com"})).Leaf.Issuer)
	_, err = certs.GetCertificate(&tls.ClientHelloInfo{ServerName: "other.example.com"})
	fmt.Println(err)
	// Output:
	// CN=New CA
	// no certificate to serve: none covers "other.example.com", and strict mode is on
}

func ExampleSelect_trustedBy() {
	oldCA, newCA := testcerts.NewCA("Old CA"), testcerts.NewCA("New CA")
	all, bundle := issued("hook.example.com", newCA, oldCA), bundleOf(oldCA)

	certs, err := provider.Select(all, provider.SelectOptions{TrustedBy: bundle})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(must(certs.GetCertificate(nil)).Leaf.Issuer)
	// Output: CN=Old CA
}
