package command

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Width is the number of columns that output fits in.
const Width = 100

// Printable is the last step of all output, since certificates, objects and
// servers supply text. Its escapes are valid in a JSON string.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, `\u%04x`, min(r, unicode.ReplacementChar))
		}
	}
	return out.String()
}

// Wrap writes text after prefix, and continues under its start. A long word
// moves to the left and is never broken, so that names can be copied.
func Wrap(out *strings.Builder, prefix, text string) {
	line, space := prefix, ""
	for word := range strings.FieldsSeq(text) {
		word = Printable(word)
		if utf8.RuneCountInString(line+space+word) > Width {
			out.WriteString(strings.TrimRight(line, " ") + "\n")
			line, space = strings.Repeat(" ", max(2, min(len(prefix), Width-utf8.RuneCountInString(word)))), ""
		}
		line, space = line+space+word, " "
	}
	out.WriteString(line + "\n")
}
