package pemread

import (
	"cmp"
	"encoding/pem"
	"iter"
	"regexp"
	"strings"
)

const (
	dashes         = "-----"
	beginMarker    = dashes + "BEGIN "
	endMarker      = dashes + "END "
	endCertificate = endMarker + labelCertificate + dashes
	endCRL         = endMarker + labelCRL + dashes
)

var (
	// comment matches the start of a line that is commented out.
	comment = regexp.MustCompile(`^(#|;|//)`)
	// unmarkedBlock finds a block that has lost its BEGIN line, or is encoded twice.
	// In base64, DER begins with MIG, MIH or MII, and dashes with LS0tLS.
	unmarkedBlock = regexp.MustCompile(`(?m)^[ \t"]*(MI[GHI]|LS0tLS)[A-Za-z0-9+/]{56}` +
		`|[A-Za-z0-9+/]{16}[A-Za-z0-9+/=\s]*(` + endCertificate + `|` + endCRL + `)`)
)

// pemBlocks gives encoding/pem one block at a time, with its markers on lines
// of their own. Given a whole file, it would pass over a bad block in silence.
func pemBlocks(text string) iter.Seq[block] {
	return func(yield func(block) bool) {
		line := 1
		// lead is the text before the next BEGIN marker on its line.
		lead := ""
		// Each piece but the first is one block, and the text up to the next.
		pieces := strings.Split(plainSpace(text), beginMarker)
		for i, piece := range pieces {
			isLast := i == len(pieces)-1
			outside := piece
			if i > 0 {
				var b block
				b, outside = pemBlock(piece, isLast)
				b.line = line
				commentedOut := b.problem != "" && comment.MatchString(lead)
				if lead != "" {
					b = block{label: b.label, text: lead + " " + b.text, line: line, problem: problemLead}
				}
				if !commentedOut && !yield(b) {
					return
				}
				if b.cut {
					return
				}
			}
			line += strings.Count(piece, "\n")
			if b, found := strayBlock(outside, line, isLast); found && !yield(b) {
				return
			}
			// Text that disables one block also disables the later ones on the same line.
			if strings.Contains(piece, "\n") {
				lead = ""
			}
			lead = cmp.Or(lead, lastLine(outside))
		}
	}
}

// plainSpace undoes what editors, cat and quoting do to white space.
func plainSpace(text string) string {
	// In a text with real lines, a literal \n becomes a space. Taking it for a newline
	// would end a comment, and bring a block that is commented out back into use.
	if strings.ContainsAny(strings.TrimSpace(text), "\r\n") {
		return inLines.Replace(text)
	}
	return inOneLine.Replace(text)
}

var (
	inLines   = spaceReplacer(" ")
	inOneLine = spaceReplacer("\n")
)

func spaceReplacer(escapedNewline string) *strings.Replacer {
	return strings.NewReplacer(
		"\ufeff", "", // cat leaves the byte-order mark of each file in place.
		"\u00a0", " ", // Web pages have no-break spaces.
		"\r\n", "\n",
		"\r", "\n",
		`\\r`, "",
		`\r`, "",
		`\\n`, escapedNewline,
		`\n`, escapedNewline,
	)
}

// pemBlock decodes the piece of text that follows a BEGIN marker. It also returns
// the text outside the block, after its END marker.
func pemBlock(piece string, isLast bool) (b block, outside string) {
	label, _, _ := strings.Cut(firstLine(piece), dashes)
	begin := beginMarker + label + dashes
	end := endMarker + label + dashes
	body, outside, ended := strings.Cut(strings.TrimPrefix(piece, label+dashes), end)
	b = block{label: label, text: beginMarker + strings.TrimSuffix(piece, outside)}
	if ended {
		decoded, _ := pem.Decode([]byte(begin + "\n" + strings.TrimSpace(body) + "\n" + end))
		if decoded != nil {
			b.der = decoded.Bytes
			b.hasHeaders = len(decoded.Headers) > 0
		}
	}

	_, afterAnyEnd, _ := strings.Cut(piece, endMarker)
	switch {
	case strings.Contains(body, "Proc-Type: 4,ENCRYPTED"):
		b.problem = problemEncrypted
	case !ended && strings.Contains(afterAnyEnd, dashes):
		b.problem = "is damaged: its BEGIN and END lines do not match; " + cureRestore
	case !ended:
		b.problem = problemTruncated
		b.cut = isLast
	case b.der == nil:
		b.problem = "is damaged: its body is not valid base64; " + cureRestore
	case firstLine(outside) != "":
		b.caveat = "has text after its END marker, so other programs ignore it; it is used, but end the line there"
	}

	// The damage may be in either marker, so each can tell what the block was.
	beginsAsCertificate := strings.HasPrefix(labelCertificate, strings.TrimRight(label, "-"))
	b.damaged = b.problem != "" && (beginsAsCertificate || strings.Contains(piece, endCertificate))
	if ended {
		return b, outside
	}
	if !b.damaged && strings.Contains(piece, endCRL) {
		b.label = labelCRL
	}
	return b, lastLine(piece)
}

// strayBlock finds a part of a block in the text outside blocks, which ends at endLine.
func strayBlock(outside string, endLine int, isLast bool) (_ block, found bool) {
	if at := unmarkedBlock.FindStringIndex(strings.TrimRight(outside, "\n")); at != nil {
		line := endLine - strings.Count(outside[at[0]:], "\n")
		b := block{text: outside, problem: problemUnmarked, damaged: true, line: line}
		if strings.Contains(outside, endCRL) && !strings.Contains(outside, endCertificate) {
			b.label = labelCRL
		}
		return b, true
	}

	// The input may stop in the middle of a BEGIN marker.
	tail := lastLine(outside)
	if !isLast || tail == "" || !strings.HasPrefix(beginMarker, tail) {
		return block{}, false
	}
	if len(tail) <= len(dashes) {
		return block{problem: "is only dashes, which may be the start of a truncated block; if it is a ruler, end it with a newline", line: endLine}, true
	}
	return block{problem: problemTruncated, damaged: true, cut: true, line: endLine}, true
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return strings.TrimSpace(line)
}

func lastLine(text string) string {
	return strings.TrimSpace(text[strings.LastIndexByte(text, '\n')+1:])
}
