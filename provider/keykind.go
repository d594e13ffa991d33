package provider

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"slices"
)

// A keyKind is all that matters about a key to a peer. It stands in for
// ClientHelloInfo.SupportsCertificate, which allocates, takes microseconds and
// checks the name as well.
type keyKind uint8

const (
	otherKey keyKind = iota
	rsaKey
	ed25519Key
	p256Key
	p384Key
	p521Key
)

// support says whether a peer can use a kind of key.
type support uint8

const (
	unsupported support = iota
	// supportedIn13 works unless the server is held to TLS 1.2, which a hello
	// does not reveal.
	supportedIn13
	supported
)

func kindOf(leaf *x509.Certificate) keyKind {
	switch key := leaf.PublicKey.(type) {
	case *rsa.PublicKey:
		return rsaKey
	case ed25519.PublicKey:
		return ed25519Key
	case *ecdsa.PublicKey:
		switch key.Params().BitSize {
		case 256:
			return p256Key
		case 384:
			return p384Key
		case 521:
			return p521Key
		}
	}
	return otherKey
}

func (k keyKind) supportIn(hello *tls.ClientHelloInfo) support {
	if hello == nil || len(hello.CipherSuites)+len(hello.SignatureSchemes) == 0 {
		return supported
	}
	offers13 := slices.Contains(hello.SupportedVersions, tls.VersionTLS13)
	if offers13 && !slices.ContainsFunc(hello.SignatureSchemes, k.signsIn13) {
		return unsupported
	}
	offers12 := !offers13 || slices.Contains(hello.SupportedVersions, tls.VersionTLS12)
	switch {
	case !offers12 || k.worksIn12(hello):
		return supported
	case offers13:
		return supportedIn13
	default:
		return unsupported
	}
}

func (k keyKind) supportInRequest(request *tls.CertificateRequestInfo) support {
	if request == nil || len(request.SignatureSchemes) == 0 {
		return supported
	}
	signs := k.signsIn12
	if request.Version >= tls.VersionTLS13 {
		signs = k.signsIn13
	}
	if slices.ContainsFunc(request.SignatureSchemes, signs) {
		return supported
	}
	return unsupported
}

func (k keyKind) worksIn12(hello *tls.ClientHelloInfo) bool {
	if len(hello.SignatureSchemes) > 0 && !slices.ContainsFunc(hello.SignatureSchemes, k.signsIn12) {
		return false
	}
	if curve, ok := k.curve(); ok && len(hello.SupportedCurves) > 0 && !slices.Contains(hello.SupportedCurves, curve) {
		return false
	}
	if k == rsaKey {
		return slices.ContainsFunc(hello.CipherSuites, isRSASuite)
	}
	return slices.ContainsFunc(hello.CipherSuites, isEllipticSuite)
}

func (k keyKind) curve() (tls.CurveID, bool) {
	switch k {
	case p256Key:
		return tls.CurveP256, true
	case p384Key:
		return tls.CurveP384, true
	case p521Key:
		return tls.CurveP521, true
	default:
		return 0, false
	}
}

func (k keyKind) signsIn13(scheme tls.SignatureScheme) bool {
	switch scheme {
	case tls.PSSWithSHA256, tls.PSSWithSHA384, tls.PSSWithSHA512:
		return k == rsaKey
	case tls.Ed25519:
		return k == ed25519Key
	case tls.ECDSAWithP256AndSHA256:
		return k == p256Key
	case tls.ECDSAWithP384AndSHA384:
		return k == p384Key
	case tls.ECDSAWithP521AndSHA512:
		return k == p521Key
	default:
		return false
	}
}

// signsIn12 differs in that PKCS#1 is allowed and an ECDSA scheme names only a hash.
func (k keyKind) signsIn12(scheme tls.SignatureScheme) bool {
	switch scheme {
	case tls.PKCS1WithSHA256, tls.PKCS1WithSHA384, tls.PKCS1WithSHA512:
		return k == rsaKey
	case tls.ECDSAWithP256AndSHA256, tls.ECDSAWithP384AndSHA384, tls.ECDSAWithP521AndSHA512:
		_, isECDSA := k.curve()
		return isECDSA
	default:
		return k.signsIn13(scheme)
	}
}

// isRSASuite and isEllipticSuite know the suites that crypto/tls enables by default.
func isRSASuite(suite uint16) bool {
	switch suite {
	case tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
		tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
		tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA, tls.TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA:
		return true
	default:
		return false
	}
}

func isEllipticSuite(suite uint16) bool {
	switch suite {
	case tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
		tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA:
		return true
	default:
		return false
	}
}
