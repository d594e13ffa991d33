package target

import (
	"bytes"
	"crypto/x509"
	"regexp"
	"slices"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

const (
	beginMarker      = "-----BEGIN "
	beginCertificate = beginMarker + "CERTIFICATE-----"
	endCertificate   = "-----END CERTIFICATE-----"
)

// restOfLine matches white space up to and including the end of a line.
var restOfLine = regexp.MustCompile(`^[ \t\r]*(\n|$)`)

func hasPEM(data []byte) bool { return bytes.Contains(data, []byte(beginMarker)) }

// Merge returns the changes after which each bundle holds all of want, and no
// other CA for which isObsolete is true. A bundle that needs neither is left
// alone, whatever its order, so that we do not fight with whoever else writes it.
//
// It edits a bundle's text, and keeps every byte but those of the obsolete CAs.
// Comments, CRLs and CAs that Go cannot parse may all matter to another reader.
func Merge(bundles []Bundle, want []*x509.Certificate, isObsolete func(*x509.Certificate) bool) []Change {
	var changes []Change
	for _, b := range bundles {
		obsolete := trust.Filter(trust.Without(b.Recovered, want), isObsolete)
		if len(obsolete) == 0 && len(trust.Without(want, b.Trusted)) == 0 {
			continue
		}
		changes = append(changes, Change{Bundle: b, Data: edit(b.Data, want, obsolete)})
	}
	return changes
}

func edit(text []byte, want, obsolete []*x509.Certificate) []byte {
	if !hasPEM(text) {
		// This is a placeholder or junk. Assess has set aside the fields whose
		// text may be something else.
		return pemread.EncodeCertificates(want...)
	}
	if len(obsolete) > 0 {
		text = cutOut(text, obsolete)
	}
	missing := trust.Without(want, readByAPIServer(text, want))
	if len(missing) == 0 {
		return text
	}
	var lineEnd []byte
	if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		lineEnd = []byte("\n")
	}
	return slices.Concat(text, lineEnd, pemread.EncodeCertificates(missing...))
}

// cutOut returns text without the PEM blocks that hold any of cas. It finds the
// blocks by their markers alone, because a lenient reader also trusts one that is
// indented or joined to its neighbour.
func cutOut(text []byte, cas []*x509.Certificate) []byte {
	var kept []byte
	for {
		end := bytes.Index(text, []byte(endCertificate))
		if end < 0 {
			return append(kept, text...)
		}
		end += len(endCertificate)
		begin := bytes.LastIndex(text[:end], []byte(beginCertificate))
		if begin < 0 || !holdsAny(text[begin:end], cas) {
			kept = append(kept, text[:end]...)
			text = text[end:]
			continue
		}
		kept = append(kept, text[:begin]...)
		text = text[end:]

		// A block that had its lines to itself takes them along. Otherwise the line
		// end must stay, or what stood before the block would hide the next one.
		unindented := bytes.TrimRight(kept, " \t")
		beginsLine := len(unindented) == 0 || bytes.HasSuffix(unindented, []byte("\n"))
		if tail := restOfLine.FindIndex(text); beginsLine && tail != nil {
			kept = unindented
			text = text[tail[1]:]
		}
	}
}

func holdsAny(block []byte, cas []*x509.Certificate) bool {
	return slices.ContainsFunc(pemread.Salvage(block), func(cert *x509.Certificate) bool { return trust.Contains(cas, cert) })
}
