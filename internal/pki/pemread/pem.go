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
	comment = regexp.MustCompile(`^(#|;|//)`)
	// remains finds a block that has lost a marker, or is encoded twice.
	remains = regexp.MustCompile(`(?m)^[ \t"]*(MI[GHI]|LS0tLS)[A-Za-z0-9+/]{56}|[A-Za-z0-9+/]{16}[A-Za-z0-9+/=\s]*(` + endCertificate + `|` + endCRL + `)`)
)

// pemBlocks gives encoding/pem one block at a time, with its markers on lines
// of their own. Given a whole file, it would pass over a bad block in silence.
func pemBlocks(text string) iter.Seq[block] {
	return func(yield func(block) bool) {
		// lead is the text before the next BEGIN marker on its line.
		line, lead := 1, ""
		pieces := strings.Split(plainSpace(text), beginMarker)
		for i, piece := range pieces {
			last, outside := i == len(pieces)-1, piece
			if i > 0 {
				var b block
				b, outside = pemBlock(piece, last)
				b.line = line
				commentedOut := b.problem != "" && comment.MatchString(lead)
				if lead != "" {
					b = block{label: b.label, text: lead + " " + b.text, line: line, problem: problemLead}
				}
				if !commentedOut && !yield(b) || b.cut {
					return
				}
			}
			line += strings.Count(piece, "\n")
			if b, found := strayBlock(outside, line, last); found && !yield(b) {
				return
			}
			// What disables one block disables those after it on the same line.
			if strings.Contains(piece, "\n") {
				lead = ""
			}
			lead = cmp.Or(lead, lastLine(outside))
		}
	}
}

// plainSpace undoes what editors, cat and quoting do to white space.
func plainSpace(text string) string {
	// Where there are real lines, an escaped newline does not end a comment.
	if strings.ContainsAny(strings.TrimSpace(text), "\r\n") {
		return inLines.Replace(text)
	}
	return inOneLine.Replace(text)
}

var inLines, inOneLine = spaceReplacer(" "), spaceReplacer("\n")

func spaceReplacer(escapedNewline string) *strings.Replacer {
	return strings.NewReplacer("\ufeff", "", "\u00a0", " ", "\r\n", "\n", "\r", "\n",
		`\\r`, "", `\r`, "", `\\n`, escapedNewline, `\n`, escapedNewline)
}

// pemBlock decodes what follows a BEGIN marker, and returns what follows its END.
func pemBlock(piece string, last bool) (b block, outside string) {
	label, _, _ := strings.Cut(firstLine(piece), dashes)
	body, outside, ended := strings.Cut(strings.TrimPrefix(piece, label+dashes), endMarker+label+dashes)
	b.label, b.text = label, beginMarker+strings.TrimSuffix(piece, outside)
	if ended {
		if decoded, _ := pem.Decode([]byte(beginMarker + label + dashes + "\n" + strings.TrimSpace(body) + "\n" + endMarker + label + dashes)); decoded != nil {
			b.der, b.hasHeaders = decoded.Bytes, len(decoded.Headers) > 0
		}
	}
	_, afterEnd, _ := strings.Cut(piece, endMarker)
	switch {
	case strings.Contains(body, "Proc-Type: 4,ENCRYPTED"):
		b.problem = problemEncrypted
	case !ended && strings.Contains(afterEnd, dashes):
		b.problem = "is damaged: its BEGIN and END lines do not match; " + cureRestore
	case !ended:
		b.problem, b.cut = problemTruncated, last
	case b.der == nil:
		b.problem = "is damaged: its body is not valid base64; " + cureRestore
	case firstLine(outside) != "":
		b.caveat = "has text after its END marker, so other programs ignore it; it is used, but end the line there"
	}
	b.damaged = b.problem != "" && (strings.HasPrefix(labelCertificate, strings.TrimRight(label, "-")) || strings.Contains(piece, endCertificate))
	if !ended && !b.damaged && strings.Contains(piece, endCRL) {
		b.label = labelCRL
	}
	if !ended {
		return b, lastLine(piece)
	}
	return b, outside
}

// strayBlock finds a part of a block in the text outside blocks, which ends at endLine.
func strayBlock(outside string, endLine int, last bool) (block, bool) {
	if at := remains.FindStringIndex(strings.TrimRight(outside, "\n")); at != nil {
		b := block{text: outside, problem: problemUnmarked, damaged: true, line: endLine - strings.Count(outside[at[0]:], "\n")}
		if strings.Contains(outside, endCRL) && !strings.Contains(outside, endCertificate) {
			b.label = labelCRL
		}
		return b, true
	}
	switch tail := lastLine(outside); {
	case !last || tail == "" || !strings.HasPrefix(beginMarker, tail):
		return block{}, false
	case len(tail) <= len(dashes):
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
