// Package revocation enforces certificate revocation lists (CRLs).
//
// A [List] is one CRL, and a [Set] is those in force beside some CAs. Both are
// immutable but for a note of who signed a list. Checking a chain takes no lock,
// and its cost does not depend on the number of serials.
//
// A CRL is only ever a reason to refuse: no certificate needs to have one.
package revocation

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
)

// The extensions of RFC 5280, sections 5.2 and 5.3.
var (
	oidNumber            = asn1.ObjectIdentifier{2, 5, 29, 20}
	oidReason            = asn1.ObjectIdentifier{2, 5, 29, 21}
	oidDelta             = asn1.ObjectIdentifier{2, 5, 29, 27}
	oidDistributionPoint = asn1.ObjectIdentifier{2, 5, 29, 28}
	oidCertificateIssuer = asn1.ObjectIdentifier{2, 5, 29, 29}
	oidAuthorityKey      = asn1.ObjectIdentifier{2, 5, 29, 35}
)

const reasonRemoveFromCRL = 8

var errIndirect = errors.New("is an indirect CRL, which livecert cannot apply; use the CRL that each CA signs itself")

// A List is one CRL, prepared for handshakes.
type List struct {
	// Source names the file or Secret key that held it.
	Source string
	// crl has no entries; they are in serials.
	crl     x509.RevocationList
	serials map[serial]struct{}
	// scope tells apart the lists of a CA that keeps several.
	scope []byte
	// signer is a CA known to have signed it, and stranger the latest known not
	// to have. A signature covers the whole list, so it is checked only once.
	signer, stranger atomic.Pointer[x509.Certificate]
}

// A serial is the digest of a serial number. It has no pointer, so a long list
// is no work for the garbage collector.
type serial [sha256.Size]byte

func serialOf(number *big.Int) serial { return sha256.Sum256(number.Append(nil, 16)) }

// NewList prepares crl, or says why it cannot be applied.
func NewList(source string, crl *x509.RevocationList) (*List, error) {
	l := &List{Source: source, crl: *crl, serials: make(map[serial]struct{}, len(crl.RevokedCertificateEntries))}
	l.crl.RevokedCertificateEntries, l.crl.RevokedCertificates = nil, nil //nolint:staticcheck // The parser fills in both.
	err := l.readExtensions()
	if err == nil {
		err = l.readEntries(crl.RevokedCertificateEntries)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %w", l, err)
	}
	return l, nil
}

func (l *List) readExtensions() error {
	for _, extension := range l.crl.Extensions {
		switch id := extension.Id; {
		case id.Equal(oidDelta):
			return errors.New("is a delta CRL, which livecert cannot apply; use the CA's complete CRL")
		case id.Equal(oidDistributionPoint):
			l.scope = extension.Value
			if err := checkScope(l.scope); err != nil {
				return err
			}
		case extension.Critical && !id.Equal(oidNumber) && !id.Equal(oidAuthorityKey):
			return unknownExtension(id)
		}
	}
	return nil
}

// checkScope lets a partial list pass: whatever it lists is revoked all the same.
func checkScope(der []byte) error {
	var fields []asn1.RawValue
	if _, err := asn1.Unmarshal(der, &fields); err != nil {
		return errors.New("has a damaged issuing distribution point; have it reissued")
	}
	for _, field := range fields {
		const indirectCRL, onlyAttributeCerts = 4, 5
		switch isSet := !bytes.Equal(field.Bytes, []byte{0}); {
		case field.Tag == indirectCRL && isSet:
			return errIndirect
		case field.Tag == onlyAttributeCerts && isSet:
			return errors.New("is about attribute certificates, so livecert cannot apply it; use the CA's other CRL")
		}
	}
	return nil
}

func (l *List) readEntries(entries []x509.RevocationListEntry) error {
	for _, entry := range entries {
		for _, extension := range entry.Extensions {
			switch id := extension.Id; {
			case id.Equal(oidCertificateIssuer):
				return errIndirect
			case extension.Critical && !id.Equal(oidReason):
				return unknownExtension(id)
			}
		}
		if entry.ReasonCode != reasonRemoveFromCRL {
			l.serials[serialOf(entry.SerialNumber)] = struct{}{}
		}
	}
	return nil
}

func unknownExtension(id asn1.ObjectIdentifier) error {
	return fmt.Errorf("has the unknown critical extension %.64s, so livecert cannot apply it; have it reissued without that", id)
}

// String begins a sentence about l.
func (l *List) String() string {
	return fmt.Sprintf("%s: the CRL of %s from %s", l.Source, trust.Quote(l.crl.Issuer.String()), trust.Date(l.crl.ThisUpdate))
}

// NextUpdate is when its successor is due. It is zero if the list does not say.
func (l *List) NextUpdate() time.Time { return l.crl.NextUpdate }

func (l *List) equal(other *List) bool { return l == other || bytes.Equal(l.crl.Raw, other.crl.Raw) }

func (l *List) has(cert *x509.Certificate) bool {
	_, listed := l.serials[serialOf(cert.SerialNumber)]
	return listed
}

// revokes takes a certificate in l's name, and the CA that has signed it.
func (l *List) revokes(cert, issuer *x509.Certificate) bool {
	listed := l.has(cert)
	// An unlisted peer shows the signer too, against which the next list is checked.
	if (listed || l.mayBeBy(issuer)) && l.signedBy(issuer) {
		return listed
	}
	// It names that very key and nobody is known to have signed it, so it is
	// damaged, which could not be seen when it was loaded.
	return listed && l.signer.Load() == nil && len(l.crl.AuthorityKeyId) > 0 && bytes.Equal(l.crl.AuthorityKeyId, issuer.SubjectKeyId)
}

// namesIssuer does not compare bytes alone, since some CAs encode their name
// anew for a CRL.
func (l *List) namesIssuer(ca *x509.Certificate) bool {
	return bytes.Equal(l.crl.RawIssuer, ca.RawSubject) ||
		l.crl.Issuer.CommonName == ca.Subject.CommonName && l.crl.Issuer.String() == ca.Subject.String()
}

// mayBeBy is false if the key identifiers differ.
func (l *List) mayBeBy(ca *x509.Certificate) bool {
	return len(l.crl.AuthorityKeyId) == 0 || len(ca.SubjectKeyId) == 0 || bytes.Equal(l.crl.AuthorityKeyId, ca.SubjectKeyId)
}

func (l *List) signedBy(ca *x509.Certificate) bool {
	if signer := l.signer.Load(); signer != nil {
		return sameKey(signer, ca)
	}
	if stranger := l.stranger.Load(); stranger != nil && sameKey(stranger, ca) {
		return false
	}
	if ca.CheckSignature(l.crl.SignatureAlgorithm, l.crl.RawTBSRevocationList, l.crl.Signature) != nil {
		l.stranger.Store(ca)
		return false
	}
	l.signer.Store(ca)
	return true
}

func sameKey(a, b *x509.Certificate) bool {
	return bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}

// sameSeries reports whether other is an earlier or later edition of l.
func (l *List) sameSeries(other *List) bool {
	if !bytes.Equal(l.crl.RawIssuer, other.crl.RawIssuer) || !bytes.Equal(l.scope, other.scope) {
		return false
	}
	if signer := l.signer.Load(); signer != nil {
		return other.signedBy(signer)
	}
	return bytes.Equal(l.crl.AuthorityKeyId, other.crl.AuthorityKeyId)
}

// newerThan needs the date and the number not to disagree: a CA that is restored
// from a backup counts from an earlier number, and a clock can be wrong.
func (l *List) newerThan(other *List) bool {
	byDate, byNumber := l.crl.ThisUpdate.Compare(other.crl.ThisUpdate), 0
	if l.crl.Number != nil && other.crl.Number != nil {
		byNumber = l.crl.Number.Cmp(other.crl.Number)
	}
	return byDate+byNumber > 0
}

// exceeds reports whether l has a serial that none of others has.
func (l *List) exceeds(others []*List) bool {
	for number := range l.serials {
		if !slices.ContainsFunc(others, func(other *List) bool { _, listed := other.serials[number]; return listed }) {
			return true
		}
	}
	return false
}
