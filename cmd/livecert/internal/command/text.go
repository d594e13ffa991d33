package command

import (
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable escapes what a terminal would obey instead of showing. All output
// goes through it, since certificates, objects and servers supply text. Its
// escapes are valid in a JSON string.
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

// A Page collects text that is wrapped to the width of a terminal.
type Page struct {
	strings.Builder
	width int
}

// NewPage returns an empty page that is as wide as the terminal which w writes
// to, or [Width] wide if w is no terminal. It writes nothing to w.
func NewPage(w io.Writer) *Page {
	return &Page{width: widthOf(w)}
}

// Wrap adds text after prefix, and continues it under its own start. A word that
// is too long overflows, so that names stay in their column and can be copied.
func (p *Page) Wrap(prefix, text string) {
	indent := strings.Repeat(" ", utf8.RuneCountInString(prefix))
	line := prefix
	for i, word := range strings.Fields(text) {
		word = Printable(word)
		switch {
		case i == 0:
			line += word
		case utf8.RuneCountInString(line+" "+word) <= p.width:
			line += " " + word
		default:
			p.WriteString(line + "\n")
			line = indent + word
		}
	}
	p.WriteString(strings.TrimRight(line, " ") + "\n")
}

// Columns are the widths of a table's columns, but for the last one, which takes
// the rest of the page. Names belong in that one, so that their length moves nothing.
type Columns []int

// Row adds one row of a table. A cell that is too wide for its column is cut short.
func (p *Page) Row(columns Columns, cells ...string) {
	var prefix strings.Builder
	for i, width := range columns {
		cell := Printable(strings.Join(strings.Fields(cells[i]), " "))
		if utf8.RuneCountInString(cell) > width {
			cell = fmt.Sprintf("%.*s...", width-len("..."), cell)
		}
		fmt.Fprintf(&prefix, "%-*s  ", width, cell)
	}
	p.Wrap(prefix.String(), cells[len(columns)])
}
