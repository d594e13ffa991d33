// Package hook runs a controller-runtime webhook server on loopback, and calls
// it as an API server would.
package hook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"syscall"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const (
	host    = "127.0.0.1"
	path    = "/validate"
	timeout = time.Minute
)

// A Server is a running webhook that allows everything.
type Server struct {
	// URL is where it answers admission reviews.
	URL string
	// Stop shuts it down, and returns what its Start returned.
	Stop func() error
}

// Start returns once the server accepts connections.
func Start(ctx context.Context, tlsOpt func(*tls.Config)) (*Server, error) {
	// webhook.Server cannot pick a port, and a free one may be taken before it listens.
	for attempt := 1; ; attempt++ {
		server, err := start(ctx, tlsOpt)
		if attempt == 5 || !errors.Is(err, syscall.EADDRINUSE) {
			return server, err
		}
	}
}

func start(ctx context.Context, tlsOpt func(*tls.Config)) (*Server, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	server := webhook.NewServer(webhook.Options{Host: host, Port: port, TLSOpts: []func(*tls.Config){tlsOpt}})
	server.Register(path, &webhook.Admission{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Allowed("")
	})})

	ctx, cancel := context.WithCancel(ctx)
	result := make(chan error, 1)
	go func() { result <- server.Start(ctx) }()
	for deadline := time.Now().Add(timeout); ; {
		err = server.StartedChecker()(nil)
		if err == nil {
			break
		}
		if time.Now().After(deadline) {
			cancel()
			return nil, err
		}
		select {
		case err := <-result:
			cancel()
			return nil, fmt.Errorf("webhook server stopped before it was ready: %w", cmp.Or(err, ctx.Err()))
		case <-time.After(5 * time.Millisecond):
		}
	}
	return &Server{
		URL: "https://" + net.JoinHostPort(host, strconv.Itoa(port)) + path,
		Stop: sync.OnceValue(func() error {
			cancel()
			return <-result
		}),
	}, nil
}

func freePort() (int, error) {
	listener, err := net.Listen("tcp", host+":0")
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}

// Review asks for an admission over a new connection that roots must verify,
// and returns the certificate that the server presented.
func (s *Server) Review(ctx context.Context, roots *x509.CertPool) (*x509.Certificate, error) {
	uid := types.UID(rand.Text())
	body, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"},
		Request:  &admissionv1.AdmissionRequest{UID: uid, Operation: admissionv1.Create},
	})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	client := http.Client{Timeout: timeout, Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}}}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(response.Body).Decode(&review); err != nil {
		return nil, fmt.Errorf("answer with status %s: %w", response.Status, err)
	}
	if answer := review.Response; answer == nil || answer.UID != uid || !answer.Allowed {
		return nil, fmt.Errorf("request %s was not allowed: %v", uid, answer)
	}
	return response.TLS.PeerCertificates[0], nil
}
