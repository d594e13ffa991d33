// Package tlspeek reads a few facts that crypto/tls has but does not export. It
// only reads, and if a release of Go renames a field, it reports no answer:
// callers then fall back to what is safe, and the tests of package provider fail.
package tlspeek

import (
	"crypto/tls"
	"crypto/x509"
	"reflect"
)

// NextProtos returns the ALPN protocols of the config that received hello. It
// answers only if that config has pool as its ClientCAs. A clone shares the pool of
// its original, so this tells the clones of one config from unrelated configs.
func NextProtos(hello *tls.ClientHelloInfo, pool *x509.CertPool) (protos []string, ok bool) {
	config := field(hello, "config", reflect.TypeFor[*tls.Config]())
	if config.IsNil() {
		return nil, false
	}
	if config.Elem().FieldByName("ClientCAs").Pointer() != reflect.ValueOf(pool).Pointer() {
		return nil, false
	}
	for _, proto := range config.Elem().FieldByName("NextProtos").Seq2() {
		protos = append(protos, proto.String())
	}
	return protos, true
}

// PeerCertificates returns the chain that the peer sent when session began, or nil.
func PeerCertificates(session *tls.SessionState) []*x509.Certificate {
	return certificates(field(session, "peerCertificates", reflect.TypeFor[[]*x509.Certificate]()))
}

// VerifiedChains returns the chains by which crypto/tls trusted that peer, or nil.
func VerifiedChains(session *tls.SessionState) (chains [][]*x509.Certificate) {
	for _, chain := range field(session, "verifiedChains", reflect.TypeOf(chains)).Seq2() {
		chains = append(chains, certificates(chain))
	}
	return chains
}

// certificates converts a value that [field] has checked to be a []*x509.Certificate.
// Its Interface method would panic, because it comes from an unexported field.
func certificates(list reflect.Value) (certs []*x509.Certificate) {
	for _, cert := range list.Seq2() {
		certs = append(certs, (*x509.Certificate)(cert.UnsafePointer()))
	}
	return certs
}

// field returns the named field of a struct. It returns the zero value of want if
// the struct is nil, or has no field of that name and type.
func field[T any](of *T, name string, want reflect.Type) reflect.Value {
	if of == nil {
		return reflect.Zero(want)
	}
	value := reflect.ValueOf(of).Elem().FieldByName(name)
	if !value.IsValid() || value.Type() != want {
		return reflect.Zero(want)
	}
	return value
}
