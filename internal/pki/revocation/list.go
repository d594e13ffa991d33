// Package revocation enforces certificate revocation lists (CRLs).
//
// A CRL is only ever a reason to refuse a peer. So no CA needs to have one, and
// every CRL whose signature verifies is applied, whatever its version, its
// extensions or the key usage of its CA. A damaged CRL may have listed anybody,
// so the CA that it names is withheld, unless an earlier CRL can stand in.
//
// A [List] is one CRL, and a [Set] is all that are in force for one source.
// [Set.Next] decides that from what the source holds, and [Set.Filter] checks a
// peer. The check takes no lock, and its cost does not grow with a list's length.
package revocation

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"math/big"
	"slices"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
)

// These are the extensions of RFC 5280, sections 5.2 and 5.3, that affect a list's meaning.
var (
	oidDeltaIndicator    = asn1.ObjectIdentifier{2, 5, 29, 27}
	oidDistributionPoint = asn1.ObjectIdentifier{2, 5, 29, 28}
	oidCertificateIssuer = asn1.ObjectIdentifier{2, 5, 29, 29}
)

// reasonRemoveFromCRL marks an entry of a delta CRL that ends a revocation.
const reasonRemoveFromCRL = 8

// A List is one CRL, prepared for handshakes. It is immutable, except that it
// remembers which key has signed it.
type List struct {
	// Source names the file or Secret key that held it.
	Source string

	// crl has no entries, since serials holds them in less memory.
	crl     x509.RevocationList
	serials map[serial]struct{}
	// scope is the issuing distribution point. It tells apart the lists of a CA
	// that splits its revocations over several.
	scope []byte
	// isDelta is set if it lists only the changes since a complete CRL.
	isDelta bool
	// foreignEntries counts the entries of an indirect CRL that are about the
	// certificates of other CAs. They are not in serials.
	foreignEntries int

	// signer is a CA that has signed the list, and nonSigner the last one that
	// was found not to have. Checking a signature hashes the whole list, which
	// is too slow to repeat in each handshake.
	signer, nonSigner atomic.Pointer[x509.Certificate]
}

// A serial is the digest of a serial number. It holds no pointer, so a long list
// is no work for the garbage collector.
type serial [sha256.Size]byte

func serialOf(number *big.Int) serial { return sha256.Sum256(number.Append(nil, 16)) }

// NewList prepares crl. Of a delta CRL it takes the additions, and of an
// indirect CRL the entries for its own issuer's certificates.
func NewList(source string, crl *x509.RevocationList) *List {
	l := &List{Source: source, crl: *crl}
	l.crl.RevokedCertificateEntries = nil
	l.crl.RevokedCertificates = nil //nolint:staticcheck // The parser fills in this deprecated field too.
	l.scope, _ = findExtension(crl.Extensions, oidDistributionPoint)
	_, l.isDelta = findExtension(crl.Extensions, oidDeltaIndicator)

	l.serials = make(map[serial]struct{}, len(crl.RevokedCertificateEntries))
	isForeign := false
	for _, entry := range crl.RevokedCertificateEntries {
		// An entry's certificate issuer holds for the entries after it too.
		if names, found := findExtension(entry.Extensions, oidCertificateIssuer); found {
			isForeign = l.namesAnotherIssuer(names)
		}
		switch {
		case entry.ReasonCode == reasonRemoveFromCRL:
		case isForeign:
			l.foreignEntries++
		default:
			l.serials[serialOf(entry.SerialNumber)] = struct{}{}
		}
	}
	return l
}

func findExtension(extensions []pkix.Extension, id asn1.ObjectIdentifier) (value []byte, found bool) {
	for _, extension := range extensions {
		if extension.Id.Equal(id) {
			return extension.Value, true
		}
	}
	return nil, false
}

// namesAnotherIssuer reports whether the GeneralNames in der clearly name another
// CA than the issuer of l. In doubt an entry counts, since it can only refuse.
func (l *List) namesAnotherIssuer(der []byte) bool {
	const directoryName = 4
	var names []asn1.RawValue
	if _, err := asn1.Unmarshal(der, &names); err != nil {
		return false
	}
	found := false
	for _, name := range names {
		if name.Tag != directoryName {
			continue
		}
		if sameName(name.Bytes, l.crl.RawIssuer) {
			return false
		}
		found = true
	}
	return found
}

// sameName compares two names in DER by their text, because some CAs use another
// string type for their name in a CRL than in their certificate.
func sameName(a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}
	var nameA, nameB pkix.RDNSequence
	_, errA := asn1.Unmarshal(a, &nameA)
	_, errB := asn1.Unmarshal(b, &nameB)
	return errA == nil && errB == nil && nameA.String() == nameB.String()
}

// String begins a sentence about l.
func (l *List) String() string {
	return fmt.Sprintf("%s: the CRL of %s from %s", l.Source, trust.Quote(l.crl.Issuer.String()), trust.Date(l.crl.ThisUpdate))
}

// NextUpdate returns when the next CRL is due. It is zero if the list does not say.
func (l *List) NextUpdate() time.Time { return l.crl.NextUpdate }

func (l *List) equal(other *List) bool { return l == other || bytes.Equal(l.crl.Raw, other.crl.Raw) }

func (l *List) has(cert *x509.Certificate) bool {
	_, listed := l.serials[serialOf(cert.SerialNumber)]
	return listed
}

// hasIssuerName reports whether l gives the name of ca for its issuer. Comparing
// the common names first spares most CAs of a large bundle the slower check.
func (l *List) hasIssuerName(ca *x509.Certificate) bool {
	return l.crl.Issuer.CommonName == ca.Subject.CommonName && sameName(l.crl.RawIssuer, ca.RawSubject)
}

// hasKeyID reports whether l gives the key identifier of ca for its signer.
func (l *List) hasKeyID(ca *x509.Certificate) bool {
	return len(ca.SubjectKeyId) > 0 && bytes.Equal(l.crl.AuthorityKeyId, ca.SubjectKeyId)
}

// hasOtherKeyID reports whether the key identifiers rule out that ca has signed l.
// Either may be missing: OpenSSL's stock configuration puts none in a CRL.
func (l *List) hasOtherKeyID(ca *x509.Certificate) bool {
	return len(l.crl.AuthorityKeyId) > 0 && len(ca.SubjectKeyId) > 0 && !l.hasKeyID(ca)
}

// issuedBy reports whether l has both the name and the signature of ca.
func (l *List) issuedBy(ca *x509.Certificate) bool { return l.hasIssuerName(ca) && l.signedBy(ca) }

// signedBy reports whether the key of ca has signed l. It does not ask for the key
// usage cRLSign, which the default CAs of cert-manager and cert-controller lack.
func (l *List) signedBy(ca *x509.Certificate) bool {
	if signer := l.signer.Load(); signer != nil {
		return sameKey(signer, ca)
	}
	if nonSigner := l.nonSigner.Load(); nonSigner != nil && sameKey(nonSigner, ca) {
		return false
	}
	if ca.CheckSignature(l.crl.SignatureAlgorithm, l.crl.RawTBSRevocationList, l.crl.Signature) != nil {
		l.nonSigner.Store(ca)
		return false
	}
	l.signer.Store(ca)
	return true
}

func sameKey(a, b *x509.Certificate) bool {
	return bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}

// sameScope reports whether both lists are of one CA, and about the same certificates.
func (l *List) sameScope(other *List) bool {
	if !bytes.Equal(l.crl.RawIssuer, other.crl.RawIssuer) || !bytes.Equal(l.scope, other.scope) {
		return false
	}
	if signer := l.signer.Load(); signer != nil {
		return other.signedBy(signer)
	}
	return bytes.Equal(l.crl.AuthorityKeyId, other.crl.AuthorityKeyId)
}

// coveredBy reports whether other is an earlier or later version of l. A delta
// CRL is no version of a complete one, since it leaves out what that lists.
func (l *List) coveredBy(other *List) bool {
	if other.isDelta && !l.isDelta {
		return false
	}
	return l.sameScope(other)
}

// newerThan goes by both the date and the CRL number, and is false if they
// disagree. A CA that is restored from a backup counts on from an earlier number,
// and a clock can be wrong.
func (l *List) newerThan(other *List) bool {
	byDate := l.crl.ThisUpdate.Compare(other.crl.ThisUpdate)
	byNumber := 0
	if l.crl.Number != nil && other.crl.Number != nil {
		byNumber = l.crl.Number.Cmp(other.crl.Number)
	}
	return byDate+byNumber > 0
}

// revokesMoreThan reports whether l has a serial that none of others has.
func (l *List) revokesMoreThan(others []*List) bool {
	for number := range l.serials {
		hasNumber := func(other *List) bool {
			_, listed := other.serials[number]
			return listed
		}
		if !slices.ContainsFunc(others, hasNumber) {
			return true
		}
	}
	return false
}

// Gone returns the lists of before that are not in after, and have no successor
// there. A successor is a version that is not older, and that has just arrived:
// one that stood beside a list already does not explain why that has gone.
func Gone(before, after []*List) []*List {
	arrived := filter(after, func(l *List) bool { return !slices.ContainsFunc(before, l.equal) })
	return filter(before, func(old *List) bool {
		isSuccessor := func(l *List) bool { return old.coveredBy(l) && !old.newerThan(l) }
		return !slices.ContainsFunc(after, old.equal) && !slices.ContainsFunc(arrived, isSuccessor)
	})
}

// filter returns a new slice with the items that match.
func filter[T any](items []T, matches func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if matches(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
