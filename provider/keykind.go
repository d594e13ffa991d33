package provider

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/tls"
	"slices"
)

// A keyKind is all that matters about a key to a peer. It stands in for
// ClientHelloInfo.SupportsCertificate, which allocates, takes microseconds and
// checks the name as well.
type keyKind struct {
	// in12 and in13 are what it can sign with in each version of TLS.
	in12, in13 schemes
	isRSA      bool
	// curve is zero unless the key is ECDSA.
	curve tls.CurveID
}

// schemes is a set of signature schemes.
type schemes uint8

const (
	rsaPKCS1 schemes = 1 << iota
	rsaPSS
	ecdsaP256
	ecdsaP384
	ecdsaP521
	edDSA

	// In TLS 1.2 an ECDSA scheme names only a hash, not a curve.
	anyECDSA = ecdsaP256 | ecdsaP384 | ecdsaP521
)

// support says whether a peer can use a kind of key. A hello does not reveal
// the server's own settings, hence the steps between no and yes.
type support uint8

const (
	unsupported support = iota
	// supportedIfTuned works only if the server is held to TLS 1.2, or has a
	// cipher suite enabled that crypto/tls leaves off by default.
	supportedIfTuned
	// supportedIn13 works unless the server is held to TLS 1.2.
	supportedIn13
	supported
)

func kindOf(cert *tls.Certificate) keyKind {
	var kind keyKind
	switch key := cert.Leaf.PublicKey.(type) {
	case *rsa.PublicKey:
		kind = keyKind{in12: rsaPKCS1 | rsaPSS, in13: rsaPSS, isRSA: true}
	case ed25519.PublicKey:
		kind = keyKind{in12: edDSA, in13: edDSA}
	case *ecdsa.PublicKey:
		switch key.Params().BitSize {
		case 256:
			kind = keyKind{in12: anyECDSA, in13: ecdsaP256, curve: tls.CurveP256}
		case 384:
			kind = keyKind{in12: anyECDSA, in13: ecdsaP384, curve: tls.CurveP384}
		case 521:
			kind = keyKind{in12: anyECDSA, in13: ecdsaP521, curve: tls.CurveP521}
		}
	}
	// A key in hardware may be limited to some.
	if cert.SupportedSignatureAlgorithms != nil {
		limit := schemesOf(cert.SupportedSignatureAlgorithms)
		kind.in12 &= limit
		kind.in13 &= limit
	}
	return kind
}

func schemesOf(list []tls.SignatureScheme) (set schemes) {
	for _, scheme := range list {
		switch scheme {
		case tls.PKCS1WithSHA256, tls.PKCS1WithSHA384, tls.PKCS1WithSHA512:
			set |= rsaPKCS1
		case tls.PSSWithSHA256, tls.PSSWithSHA384, tls.PSSWithSHA512:
			set |= rsaPSS
		case tls.ECDSAWithP256AndSHA256:
			set |= ecdsaP256
		case tls.ECDSAWithP384AndSHA384:
			set |= ecdsaP384
		case tls.ECDSAWithP521AndSHA512:
			set |= ecdsaP521
		case tls.Ed25519:
			set |= edDSA
		}
	}
	return set
}

func (k keyKind) supportInRequest(request *tls.CertificateRequestInfo) support {
	if request == nil || len(request.SignatureSchemes) == 0 {
		return supported
	}
	usable := k.in12
	if request.Version >= tls.VersionTLS13 {
		usable = k.in13
	}
	if usable&schemesOf(request.SignatureSchemes) != 0 {
		return supported
	}
	return unsupported
}

// An offer is what a hello says about keys, read once for all candidates.
type offer struct {
	// anything is set for a hello that no client sent, which rules nothing out.
	anything     bool
	tls12, tls13 bool
	schemes      schemes
	curves       []tls.CurveID
	// How far the TLS 1.2 cipher suites support each family of keys.
	rsaSuites, ellipticSuites support
}

func offerOf(hello *tls.ClientHelloInfo) offer {
	if hello == nil || len(hello.CipherSuites)+len(hello.SignatureSchemes) == 0 {
		return offer{anything: true}
	}
	o := offer{
		tls13:   slices.Contains(hello.SupportedVersions, tls.VersionTLS13),
		schemes: schemesOf(hello.SignatureSchemes),
		curves:  hello.SupportedCurves,
	}
	o.tls12 = !o.tls13 || slices.Contains(hello.SupportedVersions, tls.VersionTLS12)
	if len(hello.SignatureSchemes) == 0 {
		o.schemes = rsaPKCS1 | anyECDSA // the defaults of RFC 5246, section 7.4.1.4.1
	}
	for _, suite := range hello.CipherSuites {
		switch suite {
		case tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
			tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
			tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA, tls.TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA:
			o.rsaSuites = supported
		case tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
			tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
			tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, tls.TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA:
			o.ellipticSuites = supported
		case tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
			tls.TLS_RSA_WITH_AES_128_CBC_SHA, tls.TLS_RSA_WITH_AES_256_CBC_SHA,
			tls.TLS_RSA_WITH_AES_128_CBC_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256,
			tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA, tls.TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA:
			o.rsaSuites = max(o.rsaSuites, supportedIfTuned)
		case tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256:
			o.ellipticSuites = max(o.ellipticSuites, supportedIfTuned)
		}
	}
	return o
}

func (o offer) support(key keyKind) support {
	switch {
	case o.anything:
		return supported
	case !o.tls13:
		return o.supportIn12(key)
	case o.schemes&key.in13 == 0:
		return min(o.supportIn12(key), supportedIfTuned)
	case o.tls12:
		return max(o.supportIn12(key), supportedIn13)
	default:
		return supported
	}
}

func (o offer) supportIn12(key keyKind) support {
	switch {
	case !o.tls12 || o.schemes&key.in12 == 0:
		return unsupported
	case key.isRSA:
		return o.rsaSuites
	case key.curve != 0 && len(o.curves) > 0 && !slices.Contains(o.curves, key.curve):
		return unsupported
	default:
		return o.ellipticSuites
	}
}
