package pemread

import (
	"bytes"
	"slices"
)

// normalize reduces text in any encoding to the ASCII that PEM is made of.
//
// It needs no byte-order mark and no guess at where one encoding gives way to
// another: UTF-16 of either byte order is ASCII once its zero bytes are gone,
// and other characters matter only in comments. If a dropped byte was damage
// instead, the block no longer has the length that its DER states.
//
// Line breaks that it adds are carriage returns, so that counting line feeds
// still gives the line numbers of the original.
func normalize(raw []byte) []byte {
	if !slices.ContainsFunc(raw, needsNormalizing) {
		return raw
	}
	text := make([]byte, 0, len(raw))
	for _, c := range raw {
		switch {
		case c == 0:
		case c == 0xef, c == 0xfe, c == 0xff, c == '\v', c == '\f':
			// A byte-order mark starts a file, and so a line.
			text = append(text, '\r')
		case c >= 0x80:
			text = append(text, ' ')
		case len(text) > 0 && text[len(text)-1] == '\\' && unescape(c) != 0:
			// Each round of quoting doubles the backslashes.
			text = append(bytes.TrimRight(text, `\`), unescape(c))
		default:
			text = append(text, c)
		}
	}
	return text
}

func needsNormalizing(c byte) bool {
	return c == 0 || c >= 0x80 || c == '\\' || c == '\v' || c == '\f'
}

// unescape returns what a backslash and c stand for, or 0.
func unescape(c byte) byte {
	switch c {
	case 'n', 'r':
		return '\r'
	case 't':
		return '\t'
	case '/':
		return '/'
	}
	return 0
}

// endsMidCharacter reports whether raw ends in UTF-16 that lacks the second
// byte of its last character. It can tell only if it can follow the text back
// to a byte-order mark or to the start.
func endsMidCharacter(raw []byte) bool {
	last := len(raw) - 1
	if isSpace(raw[last]) {
		return false // as when a shell appends a newline
	}
	start := last
	for start > 0 && raw[start-1] < 0x80 && (raw[start-1] == 0) != (raw[start] == 0) {
		start--
	}
	before := raw[:start]
	aligned := start == 0 && last > 0 || bytes.HasSuffix(before, []byte("\xff\xfe")) || bytes.HasSuffix(before, []byte("\xfe\xff"))
	return aligned && (len(raw)-start)%2 == 1
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || isLineBreak(c) }

func isLineBreak(c byte) bool { return c == '\n' || c == '\r' }

func isBlank(text []byte) bool { return len(bytes.TrimSpace(text)) == 0 }

// lastLine returns what follows the last line break, and whether there is one.
func lastLine(text []byte) (line []byte, broken bool) {
	i := bytes.LastIndexAny(text, "\r\n")
	return text[i+1:], i >= 0
}
