package trust

import (
	"crypto/x509"
	"encoding/pem"
)

// A Bundle is the CAs that a client trusts. The zero value is an empty bundle.
type Bundle struct {
	cas  []*x509.Certificate
	pool *x509.CertPool
	// junk is set if there was data, but no certificate in it.
	junk bool
}

// ParseBundle reads data as the API server does, which is to say as
// [x509.CertPool.AppendCertsFromPEM] does: it skips whatever is not strict PEM.
func ParseBundle(data []byte) Bundle {
	var cas []*x509.Certificate
	for _, der := range StrictBlocks(data) {
		if ca, err := x509.ParseCertificate(der); err == nil {
			cas = append(cas, ca)
		}
	}
	b := NewBundle(cas)
	b.junk = len(data) > 0 && len(cas) == 0
	return b
}

// StrictBlocks returns the DER of the blocks that [ParseBundle] tries to parse.
func StrictBlocks(data []byte) [][]byte {
	var ders [][]byte
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" && len(block.Headers) == 0 {
			ders = append(ders, block.Bytes)
		}
	}
	return ders
}

// NewBundle returns the bundle of cas.
func NewBundle(cas []*x509.Certificate) Bundle {
	if len(cas) == 0 {
		return Bundle{}
	}
	return Bundle{cas: cas, pool: NewPool(cas)}
}

// CAs returns the certificates in b. Do not modify them.
func (b Bundle) CAs() []*x509.Certificate { return b.cas }

// NewPool returns a pool of certs. It never returns nil,
// which crypto/x509 would take for the system roots.
func NewPool(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}
