package pemread

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math"
	"slices"
)

// Bundle reads trust anchors, in the order given and without repeats. Any
// certificate can be one, whether or not it is a CA.
//
// A block that cannot be used is reported in skipped, whose length is bounded,
// and does not affect the rest. It is an error if the input stops inside a
// block, or if no certificate is left.
func Bundle(in Input) (cas []*x509.Certificate, skipped []error, err error) {
	blocks, err := in.blocks(MaxBundleSize, maxBundleBlocks)
	if err != nil {
		return nil, nil, err
	}
	if last, cut := cutOff(blocks); cut {
		return nil, nil, in.unusable(last)
	}
	cas, skipped = readAnchors(in, blocks)
	switch {
	case len(cas) > 0:
		return cas, skipped, nil
	case slices.ContainsFunc(blocks, func(b block) bool { return b.kind.isCertificate() }):
		return nil, skipped, fmt.Errorf("no usable CA certificate: %w", skipped[0])
	case slices.ContainsFunc(blocks, func(b block) bool { return b.kind.isTLSKey() }):
		return nil, skipped, fmt.Errorf("%s: %s", in.Name, kindKey.problem())
	}
	return nil, skipped, in.missing(blocks, kindCertificate)
}

// Salvage returns every certificate that Bundle would accept from data, even
// if data is cut off or past the limits.
//
// clean reports that data can stay as it is: it is empty, or it holds nothing
// but comments and certificates that AppendCertsFromPEM finds too. White space
// alone is a placeholder, which clients refuse, so it is not clean.
func Salvage(data []byte) (certs []*x509.Certificate, clean bool) {
	blocks := scan(data, math.MaxInt)
	certs, skipped := readAnchors(Input{}, blocks)
	if len(certs) == 0 {
		return nil, len(data) == 0
	}
	hasJunk := len(skipped) > 0 ||
		slices.ContainsFunc(blocks, func(b block) bool { return b.kind != kindCertificate }) ||
		slices.ContainsFunc(data, func(c byte) bool { return c < ' ' && !isSpace(c) })
	return certs, !hasJunk && arePlainPEM(data, certs)
}

func readAnchors(in Input, blocks []block) (certs []*x509.Certificate, skipped []error) {
	seen := map[string]bool{}
	unlisted := 0
	for _, b := range blocks {
		if b.flaw == intact && (b.kind == kindAccessory || b.kind.isCertificate() && seen[string(b.der)]) {
			continue
		}
		cert, problem := parseAnchor(b)
		switch {
		case cert != nil:
			seen[string(cert.Raw)] = true
			certs = append(certs, cert)
		case len(skipped) == maxSkipped:
			unlisted++
		case problem == "":
			skipped = append(skipped, in.unusable(b))
		default:
			skipped = append(skipped, in.errorAt(b, problem))
		}
	}
	if unlisted > 0 {
		skipped = append(skipped, fmt.Errorf("%s: skipped %d more; repair the blocks listed to see the rest", in.Name, unlisted))
	}
	return certs, skipped
}

// parseAnchor returns neither result if b is not an intact certificate block.
func parseAnchor(b block) (cert *x509.Certificate, problem string) {
	if b.flaw != intact || !b.kind.isCertificate() {
		return nil, ""
	}
	// The settings can forbid or narrow trust, so dropping them would widen it.
	if _, settings := splitTrustSettings(b); len(settings) > 0 {
		return nil, `has OpenSSL trust settings, which Go cannot honour; to trust it fully, rewrite it with "openssl x509 -in FILE"`
	}
	return parseCertificate(b.der)
}

// arePlainPEM reports whether AppendCertsFromPEM would find all of certs in data.
func arePlainPEM(data []byte, certs []*x509.Certificate) bool {
	found := 0
	for found < len(certs) {
		var b *pem.Block
		if b, data = pem.Decode(data); b == nil {
			return false
		}
		if b.Type == "CERTIFICATE" && len(b.Headers) == 0 && bytes.Equal(b.Bytes, certs[found].Raw) {
			found++
		}
	}
	return true
}
