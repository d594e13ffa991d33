// Package tlspeek reads two facts that crypto/tls has but does not export. It
// only reads, and if a release of Go renames a field, it reports no answer:
// callers then fall back to what is safe, and the tests of package provider fail.
package tlspeek

import (
	"crypto/tls"
	"crypto/x509"
	"reflect"
)

// NextProtos returns the ALPN protocols of the config that received hello,
// provided that its ClientCAs are pool, which tells a config and its clones
// from others.
func NextProtos(hello *tls.ClientHelloInfo, pool *x509.CertPool) (protos []string, ok bool) {
	config := field(hello, "config", reflect.TypeFor[*tls.Config]())
	if config.IsNil() || config.Elem().FieldByName("ClientCAs").Pointer() != reflect.ValueOf(pool).Pointer() {
		return nil, false
	}
	for _, proto := range config.Elem().FieldByName("NextProtos").Seq2() {
		protos = append(protos, proto.String())
	}
	return protos, true
}

// PeerCertificates returns the chain that the server sent when session began,
// or nil.
func PeerCertificates(session *tls.ClientSessionState) []*x509.Certificate {
	_, state, _ := session.ResumptionState() // Without a state there is no field.
	var chain []*x509.Certificate
	for _, peer := range field(state, "peerCertificates", reflect.TypeOf(chain)).Seq2() {
		cert, err := x509.ParseCertificate(peer.Elem().FieldByName("Raw").Bytes())
		if err != nil {
			return nil
		}
		chain = append(chain, cert)
	}
	return chain
}

// field returns the zero value of want if there is no such field.
func field[T any](of *T, name string, want reflect.Type) reflect.Value {
	if of != nil {
		if value := reflect.ValueOf(of).Elem().FieldByName(name); value.IsValid() && value.Type() == want {
			return value
		}
	}
	return reflect.Zero(want)
}
