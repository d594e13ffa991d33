package pemread

import (
	"bytes"
	"encoding/pem"
)

// A textScanner finds the PEM blocks in normalized text. encoding/pem passes
// over whatever it cannot read, so this accounts for every marker itself and
// gives encoding/pem one block at a time.
type textScanner struct {
	*scanner
	text      []byte
	endsInput bool
	// line is the number of the line that holds the offset counted.
	line, counted int
}

func (s *textScanner) run() {
	gapStart := 0
	current, ok := nextMarker(s.text, marker{})
	for ok && !s.full() {
		next, more := nextMarker(s.text, current)
		if current.begins {
			s.scanGap(gapStart, current.start)
		}
		s.inWreck = false
		switch {
		case !current.begins:
			s.scanLoneEnd(gapStart, current)
			gapStart = current.end
		case more && !next.begins:
			s.scanBlock(current, next)
			gapStart = next.end
			next, more = nextMarker(s.text, next)
		case s.isMention(current, s.text[current.end:next.start], !more):
			gapStart = current.end
		default:
			s.addFlawed(current, current.start, next.start, truncated)
			gapStart = next.start
		}
		current, ok = next, more
	}
	if !ok {
		s.scanGap(gapStart, len(s.text))
	}
}

// addAt adds a block that starts at offset. Offsets never go back.
func (s *textScanner) addAt(offset int, b block) {
	s.line += bytes.Count(s.text[s.counted:offset], []byte("\n"))
	s.counted = offset
	b.line = s.line
	s.add(b)
}

// addFlawed adds text[from:to] as what m's label names, or as a certificate
// if the label is unreadable or the text shows one.
func (s *textScanner) addFlawed(m marker, from, to int, why flaw) {
	found := kindOfLabel(m.label)
	if !m.closed {
		found = kindCertificate
	} else if !found.isCertificate() && findUnmarked(s.text[from:to]).kind == kindCertificate {
		found = kindCertificate
	}
	if !m.closed && why == truncated && m.begins && to == len(s.text) && s.endsInput {
		found = kindUnknown
	}
	s.addAt(m.start, block{kind: found, flaw: why})
}

// scanGap looks between blocks for one that has lost its markers.
func (s *textScanner) scanGap(from, to int) {
	gap := s.text[from:to]
	if s.inWreck || isBlank(gap) {
		return
	}
	if found := findUnmarked(gap); found.ok {
		s.addAt(from+found.offset, block{flaw: stillBase64})
	}
	endsInput := s.endsInput && to == len(s.text)
	if endsInBeginMarker(gap, endsInput) {
		cut := block{kind: kindCertificate, flaw: truncated}
		if endsInput {
			cut.kind = kindUnknown
		}
		s.addAt(to, cut)
	}
}

// isMention reports whether a BEGIN marker is part of a remark about PEM. At
// the end of the input it could as well be a block that was cut off.
func (s *textScanner) isMention(begin marker, body []byte, last bool) bool {
	if len(begin.lead) == 0 || looksEncoded(body) {
		return false
	}
	return !last || begin.inComment && bytes.Contains(body, []byte("\n"))
}

func (s *textScanner) scanLoneEnd(gapStart int, end marker) {
	gap := s.text[gapStart:end.start]
	repeated := isBlank(gap) && len(s.blocks) > 0
	remark := end.inComment || bytes.ContainsRune(end.lead, ' ')
	switch {
	case end.commentedOut(), end.closed && !looksEncoded(gap) && (repeated || remark):
	case s.stopsInside(end):
		s.addFlawed(end, gapStart, end.start, truncated)
	default:
		s.addFlawed(end, gapStart, end.start, badBegin)
	}
}

// stopsInside reports whether the text ends before the END marker does.
func (s *textScanner) stopsInside(end marker) bool {
	rest := s.text[end.end:]
	return !end.closed && len(rest) <= maxLabel+len(dashes) && indexMarker(rest) < 0
}

func (s *textScanner) scanBlock(begin, end marker) {
	if (begin.inComment || begin.followsCommentSign()) && end.followsCommentSign() {
		return
	}
	body := s.text[begin.end:end.start]
	der := decode(s.text[begin.start:end.end], body)
	labelled, content := kindOfLabel(begin.label), sniff(der)
	flawed := func(m marker, why flaw) {
		m.start = begin.start
		s.addFlawed(m, begin.end, end.start, why)
	}
	switch {
	case content == kindUnknown && s.isMention(begin, body, false):
	case s.stopsInside(end):
		flawed(begin, truncated)
	case !end.closed:
		flawed(begin, badEnd)
	case begin.label != end.label && (labelled == kindUnknown || kindOfLabel(end.label).isCertificate()):
		flawed(end, badBegin)
	case begin.label != end.label:
		flawed(begin, badEnd)
	case begin.commentedOut():
		flawed(begin, halfCommented)
	case labelled == kindKey && content != kindKey && bytes.Contains(body, []byte("4,ENCRYPTED")):
		s.addAt(begin.start, block{kind: kindEncryptedKey})
	case len(der) == 0:
		flawed(begin, badBase64)
	case content == kindCertificate && !labelled.isCertificate() && labelled != kindAccessory:
		s.addAt(begin.start, block{kind: kindCertificate, flaw: wrongLabel})
	case content != kindUnknown && labelled.isPrivateKey():
		// crypto/tls goes by the content under any label of a private key.
		s.addAt(begin.start, block{kind: content, der: der})
	default:
		s.addAt(begin.start, block{kind: labelled, der: der})
	}
}

// decode returns the bytes of a block, or none if its body is not base64.
func decode(whole, body []byte) []byte {
	if decoded, _ := pem.Decode(whole); decoded != nil && len(decoded.Bytes) > 0 {
		return decoded.Bytes
	}
	const header, footer = beginMarker + " X" + dashes + "\n", endMarker + " X" + dashes
	tidy := append(make([]byte, 0, len(header)+len(body)+1+len(footer)), header...)
	for line := range bytes.FieldsFuncSeq(body, func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			tidy = append(append(tidy, line...), '\n')
		}
	}
	if decoded, _ := pem.Decode(append(tidy, footer...)); decoded != nil {
		return decoded.Bytes
	}
	return nil
}
