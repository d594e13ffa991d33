package pemread

import "bytes"

const (
	dashes      = "-----"
	beginMarker = dashes + "BEGIN"
	endMarker   = dashes + "END"
	maxLabel    = 80
)

// A marker is a BEGIN or END line, wherever on a line it stands.
type marker struct {
	start, end int
	begins     bool
	// closed is false if the dashes after the label are missing.
	closed bool
	// label is in upper case, without spaces. It never goes into a message.
	label string
	// lead is the text before the marker, back to a line break or another marker.
	lead []byte
	// inComment is set if the marker's line starts with a comment sign.
	inComment bool
}

// nextMarker returns the marker that follows previous, which is the zero
// marker at the start of text.
func nextMarker(text []byte, previous marker) (marker, bool) {
	offset := indexMarker(text[previous.end:])
	if offset < 0 {
		return marker{start: len(text), end: len(text)}, false
	}
	m := marker{start: previous.end + offset}
	m.begins = hasPrefix(text[m.start:], beginMarker)
	m.end = m.start + len(endMarker)
	if m.begins {
		m.end = m.start + len(beginMarker)
	}

	line, broken := lastLine(text[previous.end:m.start])
	m.lead = bytes.TrimSpace(line)
	m.inComment = startsComment(m.lead) || !broken && previous.inComment

	// The dashes of the next marker must not close one that was cut short.
	window := text[m.end:min(len(text), m.end+maxLabel+2*len(beginMarker))]
	if i := indexMarker(window); i >= 0 {
		window = window[:i]
	}
	if i := bytes.Index(window, []byte(dashes)); i >= 0 && i <= maxLabel {
		m.closed, m.label = true, compactLabel(window[:i])
		m.end += i + len(dashes)
	}
	return m, true
}

func indexMarker(text []byte) int {
	for from := 0; ; from++ {
		i := bytes.Index(text[from:], []byte(dashes))
		if i < 0 {
			return -1
		}
		from += i
		if hasPrefix(text[from:], beginMarker, endMarker) {
			return from
		}
	}
}

func compactLabel(raw []byte) string {
	label := make([]byte, 0, maxLabel)
	for _, c := range raw {
		if 'a' <= c && c <= 'z' {
			c -= 'a' - 'A'
		}
		if !isSpace(c) {
			label = append(label, c)
		}
	}
	return string(label)
}

// commentedOut reports whether nothing but comment signs lead up to m.
func (m marker) commentedOut() bool {
	return startsComment(m.lead) && len(bytes.Trim(m.lead, "#;/ \t")) == 0
}

// followsCommentSign is like commentedOut, for text whose line breaks are gone.
func (m marker) followsCommentSign() bool {
	return m.commentedOut() || bytes.HasSuffix(m.lead, []byte("#"))
}

func startsComment(line []byte) bool { return hasPrefix(line, "#", ";", "//") }

// endsInBeginMarker reports whether gap stops part of the way through a BEGIN
// marker. Dashes alone count only as the very last bytes of the input, since
// with a line break after them they are a ruler, such as openssl s_client prints.
func endsInBeginMarker(gap []byte, endsInput bool) bool {
	trimmed := bytes.TrimSpace(gap)
	for n := len(dashes) + 1; n < len(beginMarker); n++ {
		if bytes.HasSuffix(trimmed, []byte(beginMarker[:n])) {
			return true
		}
	}
	before := bytes.TrimRight(gap, "-")
	if n := len(gap) - len(before); !endsInput || n == 0 || n > len(dashes) {
		return false
	}
	line, broken := lastLine(before)
	line = bytes.TrimSpace(line)
	decorated := startsComment(line) || hasPrefix(line, "--")
	return !broken || !decorated
}
