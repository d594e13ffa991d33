package command

import (
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/term"
	"k8s.io/client-go/tools/clientcmd"
)

// Width is the number of columns for output that does not go to a terminal.
const Width = 100

// An output is the program's stdout or stderr. It hides the credentials of the
// command line, which the message about a mistyped flag would otherwise repeat,
// as might a proxy's error page.
type output struct {
	to          io.Writer
	credentials []*regexp.Regexp
}

func newOutput(to io.Writer, credentials []string) *output {
	// A credential this short also occurs inside ordinary words, which must stay.
	const short = 8
	out := &output{to: to}
	for _, credential := range credentials {
		pattern := regexp.QuoteMeta(strings.ToValidUTF8(credential, "\uFFFD"))
		if len(credential) < short {
			pattern = `\b` + pattern + `\b`
		}
		out.credentials = append(out.credentials, regexp.MustCompile(pattern))
	}
	return out
}

// Write expects whole words, as all of the program's writes are.
func (o *output) Write(text []byte) (int, error) {
	redacted := text
	for _, credential := range o.credentials {
		redacted = credential.ReplaceAllLiteral(redacted, []byte("REDACTED"))
	}
	if _, err := o.to.Write(redacted); err != nil {
		return 0, err
	}
	return len(text), nil
}

// credentialsIn returns the words in the values of --token and --password. It
// reads the arguments itself, and takes any number of dashes, because it is a
// command line which does not parse that gets quoted in an error.
func credentialsIn(args []string) []string {
	var credentials []string
	for i, arg := range args {
		flag, value, hasValue := strings.Cut(arg, "=")
		name := strings.TrimLeft(flag, "-")
		if name == flag || !slices.Contains([]string{clientcmd.FlagBearerToken, clientcmd.FlagPassword}, name) {
			continue
		}
		if !hasValue && i+1 < len(args) {
			value = args[i+1]
		}
		credentials = append(credentials, strings.Fields(value)...)
	}
	return credentials
}

// widthOf returns the width of the terminal that w writes to, or else [Width].
func widthOf(w io.Writer) int {
	if out, ok := w.(*output); ok {
		w = out.to
	}
	file, ok := w.(*os.File)
	if !ok {
		return Width
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil || width <= 0 {
		return Width
	}
	return width
}
