package pemread

import (
	"cmp"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"slices"
	"strings"
	"time"
)

// Trust is what one input says about whom to trust.
type Trust struct {
	// CAs and Skipped are as from [Bundle], but no CRL is among the skipped.
	CAs     []*x509.Certificate
	Skipped []error
	CRLs    []*x509.RevocationList
	// BadCRL explains the first CRL that cannot be read. Passing over one would
	// admit whom it lists, so it is no mere warning.
	BadCRL error
}

// ReadTrust is like [Bundle], but reads revocation lists too. The input may hold
// nothing else. Their signatures are left to the caller.
func ReadTrust(in Input) (Trust, error) {
	blocks, err := in.bundleBlocks()
	if err != nil {
		return Trust{}, err
	}
	var t Trust
	var noted []block
	t.CAs, noted = anchors(blocks)
	for _, b := range noted {
		if !b.isCRL() {
			continue
		}
		if crl, problem := b.revocationList(); crl != nil {
			t.CRLs = append(t.CRLs, crl)
		} else if t.BadCRL == nil {
			t.BadCRL = in.errorAt(b, "is a CRL that "+problem)
		}
	}
	t.Skipped = in.warnings(slices.DeleteFunc(noted, block.isCRL))
	if len(t.CAs)+len(t.CRLs) == 0 && t.BadCRL == nil {
		return Trust{}, in.noAnchor(blocks, t.Skipped)
	}
	return t, nil
}

// SalvageCRLs returns the revocation lists of data as PEM, even those that are
// damaged or that Go cannot apply. Whoever rewrites a bundle without them
// un-revokes their peers.
func SalvageCRLs(data []byte) (crls []byte) {
	for b := range split(data, decode(data)) {
		switch {
		case !b.isCRL():
		case b.der != nil:
			crls = append(crls, pem.EncodeToMemory(&pem.Block{Type: labelCRL, Bytes: b.der})...)
		default:
			crls = append(crls, strings.TrimSpace(b.text)+"\n"...)
		}
	}
	return crls
}

// isCRL goes by the content too, so that a wrong label un-revokes nobody.
func (b block) isCRL() bool {
	_, isCRL := crlVersion(b.der)
	return isCRL || b.label == labelCRL
}

func (b block) revocationList() (crl *x509.RevocationList, problem string) {
	if b.der != nil {
		// The parser's errors can quote their input, so none is passed on.
		if crl, err := x509.ParseRevocationList(b.der); err == nil {
			return crl, ""
		}
	}
	if version, isCRL := crlVersion(b.der); isCRL && version == 1 {
		return nil, `has version 1, which Go does not read; have it reissued with a CRL number ("crlnumber" in openssl.cnf)`
	}
	return nil, cmp.Or(b.problem, `is damaged; inspect it with "openssl crl -text", and `+cureRestore)
}

// crlVersion reads only as far as the date, which no certificate has in that place.
func crlVersion(der []byte) (version int, isCRL bool) {
	var signed struct {
		Body struct {
			Version           int `asn1:"optional"`
			Algorithm, Issuer asn1.RawValue
			ThisUpdate        time.Time
		}
	}
	_, err := asn1.Unmarshal(der, &signed)
	return signed.Body.Version + 1, err == nil
}
