package target

import (
	"bytes"
	"crypto/x509"
	"regexp"
	"slices"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

var (
	// certificateMarker matches a BEGIN or an END marker. Text that was copied from
	// a web page may have a no-break space in it, which livecert's own reader accepts.
	certificateMarker = regexp.MustCompile(`-----(BEGIN|END)[ \x{a0}]CERTIFICATE-----`)
	// restOfLine matches white space up to and including the end of a line.
	restOfLine  = regexp.MustCompile(`^[ \t\r]*(\n|$)`)
	beginMarker = []byte("-----BEGIN")
)

func hasPEM(data []byte) bool { return bytes.Contains(data, beginMarker) }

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
	copied := 0 // This much of text has been kept or cut.
	begin := -1
	for _, marker := range certificateMarker.FindAllIndex(text, -1) {
		if bytes.HasPrefix(text[marker[0]:], beginMarker) {
			begin = marker[0]
			continue
		}
		if end := marker[1]; begin >= 0 && holdsAny(text[begin:end], cas) {
			from, to := withItsLines(text, begin, end)
			kept = append(kept, text[copied:from]...)
			copied = to
		}
		begin = -1
	}
	return append(kept, text[copied:]...)
}

// withItsLines widens a block to the lines that it has to itself. If it shares a
// line, the line end must stay, or the text before it would hide the next block.
func withItsLines(text []byte, begin, end int) (from, to int) {
	before := bytes.TrimRight(text[:begin], " \t")
	beginsLine := len(before) == 0 || bytes.HasSuffix(before, []byte("\n"))
	if rest := restOfLine.FindIndex(text[end:]); beginsLine && rest != nil {
		return len(before), end + rest[1]
	}
	return begin, end
}

func holdsAny(block []byte, cas []*x509.Certificate) bool {
	return slices.ContainsFunc(pemread.Salvage(block), func(cert *x509.Certificate) bool { return trust.Contains(cas, cert) })
}
