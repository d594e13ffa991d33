package pemread

import (
	"cmp"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Trust is what one input says about whom to trust.
type Trust struct {
	// CAs and Skipped are as from [Bundle], but no CRL is among the skipped.
	CAs     []*x509.Certificate
	Skipped []error
	// CRLs are the revocation lists that parse. Nothing has checked their signatures.
	CRLs []*x509.RevocationList
	// BadCRLs has the first unreadable CRL of each issuer. Passing over one
	// would admit whom it lists, so these are no mere warnings.
	BadCRLs []BadCRL
}

// A BadCRL is a revocation list that does not parse.
type BadCRL struct {
	// RawIssuer is the DER of the name that it gives for its issuer. It is nil
	// if the damage begins before the end of that name.
	RawIssuer []byte
	Err       error
}

// ReadTrust is like [Bundle], but reads revocation lists too. The input may hold
// nothing else.
//
// An input that stops inside a block is an error. The result then still has the
// CRLs before that block, because they can only be a reason to refuse a peer.
func ReadTrust(in Input) (Trust, error) {
	blocks, err := in.blocks(MaxBundleSize, maxBundleBlocks)
	if err != nil {
		return Trust{}, err
	}
	cas, noted := anchors(blocks)
	t := in.revocationLists(noted)

	// A binary file holds a single CRL, so cutting it short hides no other.
	isBinaryCRL := len(blocks) == 1 && blocks[0].isBinary() && blocks[0].isCRL()
	if last := blocks[len(blocks)-1]; last.cut && !isBinaryCRL {
		return Trust{CRLs: t.CRLs}, in.unusable(last)
	}

	t.CAs = cas
	t.Skipped = in.warnings(slices.DeleteFunc(noted, block.isCRL))
	if len(t.CAs)+len(t.CRLs)+len(t.BadCRLs) == 0 {
		return Trust{}, in.noAnchor(blocks, t.Skipped)
	}
	return t, nil
}

// revocationLists returns a Trust with only the CRLs among blocks, good and bad.
func (in Input) revocationLists(blocks []block) Trust {
	var t Trust
	reported := map[string]bool{}
	for _, b := range blocks {
		if !b.isCRL() {
			continue
		}
		if crl := parseCRL(b.der); crl != nil {
			t.CRLs = append(t.CRLs, crl)
			continue
		}
		issuer := crlIssuer(b.leadingDER())
		if reported[string(issuer)] {
			continue
		}
		reported[string(issuer)] = true
		problem := cmp.Or(b.problem, `is damaged; inspect it with "openssl crl -text", and `+cureRestore)
		t.BadCRLs = append(t.BadCRLs, BadCRL{RawIssuer: issuer, Err: in.errorAt(b, "is a CRL that "+problem)})
	}
	return t
}

// SalvageCRLs returns the revocation lists of data as PEM, even those that are
// damaged. Whoever rewrites a bundle without them un-revokes their peers.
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

// isCRL goes by the content as well as the label, so that a wrong label un-revokes nobody.
func (b block) isCRL() bool {
	return b.label == labelCRL || crlIssuer(b.der) != nil
}

// parseCRL returns nil if der is no CRL. It drops the parser's error, which can
// quote its input.
func parseCRL(der []byte) *x509.RevocationList {
	if crl, err := x509.ParseRevocationList(der); err == nil {
		return crl
	}
	return parseVersion1CRL(der)
}

// parseVersion1CRL reads what "openssl ca" writes when it has no CRL number.
// crypto/x509 refuses that only because it has no version field, so it is given
// a copy with one. The result has the original bytes, which the signature covers.
func parseVersion1CRL(der []byte) *x509.RevocationList {
	var signed struct{ Body, Algorithm, Signature asn1.RawValue }
	if _, err := asn1.Unmarshal(der, &signed); err != nil {
		return nil
	}
	original := signed.Body
	version2 := []byte{asn1.TagInteger, 1, 1}
	signed.Body = asn1.RawValue{Tag: asn1.TagSequence, IsCompound: true, Bytes: slices.Concat(version2, original.Bytes)}
	upgraded, err := asn1.Marshal(signed)
	if err != nil {
		return nil
	}
	crl, err := x509.ParseRevocationList(upgraded)
	if err != nil {
		return nil
	}
	crl.Raw = der
	crl.RawTBSRevocationList = original.FullBytes
	return crl
}

// crlIssuer returns the issuer's name if der begins like a CRL, and otherwise
// nil. It reads only as far as the date that follows the name, so the rest may be
// missing. No certificate has a date in that place.
func crlIssuer(der []byte) []byte {
	rest := enterSequence(enterSequence(der))
	var version int
	if afterVersion, err := asn1.Unmarshal(rest, &version); err == nil {
		rest = afterVersion
	}
	var algorithm, issuer asn1.RawValue
	var thisUpdate time.Time
	for _, field := range []any{&algorithm, &issuer, &thisUpdate} {
		var err error
		if rest, err = asn1.Unmarshal(rest, field); err != nil {
			return nil
		}
	}
	return issuer.FullBytes
}

// enterSequence returns what follows the header of a SEQUENCE, or nil. Unlike
// encoding/asn1, it does not need the whole length to be there.
func enterSequence(der []byte) []byte {
	const sequence, longForm = 0x30, 0x80
	if len(der) < 2 || der[0] != sequence {
		return nil
	}
	header := 2
	if der[1]&longForm != 0 {
		header += int(der[1] &^ longForm)
	}
	return der[min(header, len(der)):]
}

// base64Body finds the start of a block's body, up to the first character that is no base64.
var base64Body = regexp.MustCompile(beginMarker + `[^-]*` + dashes + `([A-Za-z0-9+/\s]*)`)

// leadingDER returns the first bytes of b, even if its text is damaged further on.
func (b block) leadingDER() []byte {
	const enoughForAName = 4 << 10
	if b.der != nil {
		return b.der
	}
	match := base64Body.FindStringSubmatch(b.text[:min(len(b.text), enoughForAName)])
	if match == nil {
		return nil
	}
	// The decoder returns what it has read before any error.
	der, _ := base64.RawStdEncoding.DecodeString(strings.Join(strings.Fields(match[1]), ""))
	return der
}
