package pemread

import "bytes"

// A scanner collects the blocks of one input. Since cat joins anything, an
// input is any mix of text and binary parts.
type scanner struct {
	blocks []block
	limit  int
	// inWreck is set after a binary block of unknown length. Its remains are
	// passed over until something starts that cannot be a piece of it.
	inWreck bool
}

// scan returns the blocks of data in order. It stops soon after it has more
// than limit of them.
func scan(data []byte, limit int) []block {
	s := scanner{limit: limit}
	textStart := 0
	for i := 0; i < len(data) && !s.full(); {
		if c := data[i]; c != tagSequence && c != tagOID && c != 0xfe && c != 0xce {
			i++
			continue
		}
		found, size := s.binaryAt(data[textStart:i], data[i:])
		if size == 0 {
			i++
			continue
		}
		s.scanText(data[textStart:i], false)
		s.add(found)
		s.inWreck = found.flaw != intact
		i += size
		textStart = i
	}
	s.scanText(data[textStart:], true)
	if textStart > 0 {
		for i := range s.blocks {
			s.blocks[i].line = 0
		}
	}
	return s.blocks
}

func (s *scanner) full() bool { return len(s.blocks) > s.limit }

func (s *scanner) add(b block) {
	b.number = len(s.blocks) + 1
	s.blocks = append(s.blocks, b)
}

// binaryAt returns the binary block that data starts with and the number of
// bytes to pass over, which is 0 if there is none.
func (s *scanner) binaryAt(before, data []byte) (block, int) {
	found := sniff(data)
	switch {
	case isJavaKeystore(data):
		return block{kind: kindJavaKeystore}, len(data)
	case s.inWreck && found != kindCertificate:
		return block{}, 0
	case isCertificateRemnant(data):
		return block{kind: kindCertificate, flaw: badDER}, 1
	case found == kindUnknown && data[0] == tagSequence && isCutHeader(before, data):
		return block{flaw: truncated}, len(data)
	case found == kindUnknown:
		return block{}, 0
	}
	switch outer := readElement(data); {
	case !outer.complete && found.isContainer():
		return block{kind: found, flaw: truncated}, len(data)
	case !outer.complete:
		return block{kind: found, flaw: truncated}, 1
	case found == kindCertificate && !hasSignedShape(outer.content):
		return block{kind: found, flaw: badDER}, 1
	default:
		size := len(data) - len(outer.rest)
		return block{kind: found, der: bytes.Clone(data[:size])}, size
	}
}

func (s *scanner) scanText(raw []byte, endsInput bool) {
	if len(raw) == 0 || s.full() {
		return
	}
	text := textScanner{scanner: s, text: normalize(raw), endsInput: endsInput, line: 1}
	text.run()
	if endsInput && !s.inWreck && len(s.blocks) > 0 && endsMidCharacter(raw) {
		if _, cut := cutOff(s.blocks); !cut {
			s.add(block{flaw: truncated})
		}
	}
}
