package command

import "strings"

// Wrap is [Page.Wrap] for text that is [Width] wide wherever it goes.
func Wrap(out *strings.Builder, prefix, text string) {
	page := Page{width: Width}
	page.Wrap(prefix, text)
	out.WriteString(page.String())
}
