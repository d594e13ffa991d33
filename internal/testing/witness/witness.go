// Package witness is an admission webhook for real pods. It tells its caller
// which pod answered, and which certificate the API server was shown.
package witness

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// An Answer is what a [Webhook] says about one call, as an admission warning.
type Answer struct {
	Pod string
	// Serial is the [Serial] of the certificate in this call's handshake. It is
	// empty if the server does not use [Webhook.Record].
	Serial string
}

const answerFormat = "answered by pod %q with certificate %q"

// Find returns the answer among the warnings of an admission.
func Find(warnings []string) (Answer, bool) {
	for _, warning := range warnings {
		var answer Answer
		if _, err := fmt.Sscanf(warning, answerFormat, &answer.Pod, &answer.Serial); err == nil {
			return answer, true
		}
	}
	return Answer{}, false
}

// Serial is how an [Answer] names a certificate.
func Serial(cert *x509.Certificate) string { return cert.SerialNumber.Text(16) }

// A Webhook allows everything, with an [Answer]. The zero value is ready for use.
type Webhook struct {
	mu sync.Mutex
	// serials has the handshakes that no call has followed yet, by the client's address.
	serials map[string]string
}

// Record is the last of a server's TLSOpts. It notes the certificate of each handshake.
func (w *Webhook) Record(config *tls.Config) {
	w.serials = map[string]string{}
	getCertificate := config.GetCertificate
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		cert, err := getCertificate(hello)
		if err != nil {
			return nil, err
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.serials[hello.Conn.RemoteAddr().String()] = Serial(cert.Leaf)
		return cert, nil
	}
}

// ServeHTTP closes the connection after each call. The API server would
// otherwise keep it, and so pass calls without seeing a new certificate.
func (w *Webhook) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	pod, err := os.Hostname()
	if err != nil {
		http.Error(response, err.Error(), http.StatusInternalServerError)
		return
	}
	warning := fmt.Sprintf(answerFormat, pod, w.takeSerial(request.RemoteAddr))
	allow := admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Allowed("").WithWarnings(warning)
	})
	response.Header().Set("Connection", "close")
	(&admission.Webhook{Handler: allow}).ServeHTTP(response, request)
}

// takeSerial forgets the handshake, so that a second call on one connection shows none.
func (w *Webhook) takeSerial(client string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	serial := w.serials[client]
	delete(w.serials, client)
	return serial
}
