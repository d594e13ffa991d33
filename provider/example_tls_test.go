package provider_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// bundleOf stands for a provider of CAs alone, such as file.New with only CA set.
func bundleOf(ca *testcerts.Cert) provider.CertificateProvider {
	p := must(provider.New(newMemory("bundle").setCAs(ca), provider.Options{}))
	if err := p.Reload(context.Background()); err != nil {
		log.Fatal(err)
	}
	return p
}

// serve greets each client on loopback until stop is called.
func serve(config *tls.Config) (port string, stop func()) {
	server := &http.Server{TLSConfig: config, ReadHeaderTimeout: time.Minute}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := "stranger"
		if len(r.TLS.VerifiedChains) > 0 {
			name = r.TLS.VerifiedChains[0][0].Subject.CommonName
		}
		_, _ = fmt.Fprintf(w, "hello %s over %s", name, r.Proto)
	})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.ServeTLS(listener, "", "") }()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port), func() { _ = server.Close() }
}

func get(transport *http.Transport, url string) string {
	defer transport.CloseIdleConnections()
	// The server has only the IPv4 address of localhost.
	transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, "tcp4", address)
	}
	response, err := (&http.Client{Transport: transport}).Get(url)
	if err != nil {
		return "refused"
	}
	defer func() { _ = response.Body.Close() }()
	return string(must(io.ReadAll(response.Body)))
}

func ExampleServerTLS() {
	ca := testcerts.NewCA("root")
	certs := issued("127.0.0.1", ca)

	config := &tls.Config{}
	provider.ServerTLS(certs)(config)

	port, stop := serve(config)
	defer stop()
	fmt.Println(get(&http.Transport{TLSClientConfig: &tls.Config{RootCAs: testcerts.Pool(ca)}}, "https://127.0.0.1:"+port))
	// Output: hello stranger over HTTP/1.1
}

func ExampleWithClientCAs() {
	ca := testcerts.NewCA("root")
	certs, clientCAs := issued("127.0.0.1", ca), bundleOf(ca)

	config := &tls.Config{}
	provider.ServerTLS(certs, provider.WithClientCAs(clientCAs))(config)

	port, stop := serve(config)
	defer stop()
	for _, own := range [][]tls.Certificate{{ca.Leaf("alice").TLS()}, nil} {
		client := &tls.Config{RootCAs: testcerts.Pool(ca), Certificates: own}
		fmt.Println(get(&http.Transport{TLSClientConfig: client}, "https://127.0.0.1:"+port))
	}
	// Output:
	// hello alice over HTTP/1.1
	// refused
}

// The handshake admits anyone, and leaves it to the handler to verify a certificate.
func ExampleWithClientAuth() {
	ca := testcerts.NewCA("root")
	certs, clientCAs := issued("127.0.0.1", ca), bundleOf(ca)

	config := &tls.Config{}
	provider.ServerTLS(certs, provider.WithClientAuth(tls.RequestClientCert, clientCAs))(config)

	port, stop := serve(config)
	defer stop()
	fmt.Println(get(&http.Transport{TLSClientConfig: &tls.Config{RootCAs: testcerts.Pool(ca)}}, "https://127.0.0.1:"+port))
	// Output: hello stranger over HTTP/1.1
}

func ExampleClientConfig() {
	ca := testcerts.NewCA("root")
	certs, roots := issued("alice", ca), bundleOf(ca)
	server := &tls.Config{}
	provider.ServerTLS(issued("localhost", ca), provider.WithClientCAs(roots))(server)
	port, stop := serve(server)
	defer stop()

	config, err := provider.ClientConfig(provider.ClientOptions{Certificates: certs, RootCAs: roots})
	if err != nil {
		log.Print(err)
		return
	}
	transport := &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: true}

	fmt.Println(get(transport, "https://localhost:"+port))
	// Output: hello alice over HTTP/2.0
}

func ExampleDialer() {
	ca := testcerts.NewCA("root")
	certs, roots := issued("alice", ca), bundleOf(ca)
	server := &tls.Config{}
	provider.ServerTLS(issued("127.0.0.1", ca), provider.WithClientCAs(roots))(server)
	port, stop := serve(server)
	defer stop()

	dialer, err := provider.NewDialer(provider.ClientOptions{
		Base:         &tls.Config{NextProtos: []string{"h2", "http/1.1"}},
		Certificates: certs,
		RootCAs:      roots,
	})
	if err != nil {
		log.Print(err)
		return
	}
	transport := &http.Transport{DialTLSContext: dialer.DialContext, ForceAttemptHTTP2: true}

	fmt.Println(get(transport, "https://127.0.0.1:"+port))
	// Output: hello alice over HTTP/2.0
}
