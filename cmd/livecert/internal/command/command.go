// Package command has what livecert's subcommands share: dispatch, the flags
// that choose a cluster, and text that is safe for a terminal.
package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
)

// The exit codes.
const (
	ExitOK = iota
	ExitProblem
	// ExitUnknown is for wrong usage, and for what could not be found out or done.
	ExitUnknown
)

// A Command is one subcommand.
type Command struct {
	// Summary is one sentence, which also opens the command's help.
	Name, Summary string
	// Usage stands between the summary and the flags. In it, %[1]s is the program's name.
	Usage string
	// Bind declares the flags, and returns what to run once they are parsed.
	Bind func(*pflag.FlagSet) Run
}

// A Run returns the exit code, or else an error, which is printed and gives [ExitUnknown].
type Run func(context.Context, Invocation) (int, error)

// An Invocation is what a command takes from its surroundings.
type Invocation struct {
	// Program is "livecert" or "kubectl livecert".
	Program string
	// Args are those after the command's name, without the flags.
	Args           []string
	Stdout, Stderr io.Writer
}

// A UsageError is printed with a pointer to the command's help.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }

// Main runs the command that args name, and returns the exit code. As in
// os.Args, the program comes first.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer, commands ...Command) int {
	in := Invocation{Program: "livecert", Args: args[1:], Stdout: stdout, Stderr: stderr}
	if strings.HasPrefix(filepath.Base(args[0]), "kubectl-") {
		in.Program = "kubectl livecert"
	}
	code, err := dispatch(ctx, in, commands)
	if err != nil {
		_, _ = fmt.Fprintln(stderr, "error:", Printable(err.Error()))
		return ExitUnknown
	}
	return code
}

func dispatch(ctx context.Context, in Invocation, commands []Command) (int, error) {
	// Flags may precede the name, and only a command's own tell a value from a name.
	var word string
	var flagErr error
	for _, c := range commands {
		flags := pflag.NewFlagSet(c.Name, pflag.ContinueOnError)
		flags.SetOutput(io.Discard)
		flags.SortFlags = false
		run := c.Bind(flags)
		err := flags.Parse(in.Args)
		if flags.Arg(0) == "help" && flags.Arg(1) == c.Name {
			err = pflag.ErrHelp
		} else if flags.Arg(0) != c.Name {
			word, flagErr = cmp.Or(word, flags.Arg(0)), cmp.Or(flagErr, err)
			continue
		}

		code := ExitOK
		switch {
		case errors.Is(err, pflag.ErrHelp):
			_, err = fmt.Fprintf(in.Stdout, "%s\n\n%s\nFlags:\n%s", c.Summary, fmt.Sprintf(c.Usage, in.Program), flags.FlagUsagesWrapped(Width))
		case err != nil:
			err = UsageError{err}
		default:
			in.Args = flags.Args()[1:]
			code, err = run(ctx, in)
		}
		if errors.As(err, new(UsageError)) {
			err = fmt.Errorf("%w; see \"%s %s --help\"", err, in.Program, c.Name)
		}
		return code, err
	}

	switch {
	case word == "help", word == "" && errors.Is(flagErr, pflag.ErrHelp):
		_, err := io.WriteString(in.Stdout, overview(in.Program, commands))
		return ExitOK, err
	case word != "":
		flagErr = fmt.Errorf("unknown command %q", word)
	}
	return ExitUnknown, fmt.Errorf("%w; see \"%s --help\"", cmp.Or(flagErr, errors.New("no command given")), in.Program)
}

func overview(program string, commands []Command) string {
	var out strings.Builder
	out.WriteString("Usage:\n")
	for _, c := range commands {
		Wrap(&out, fmt.Sprintf("  %s %-8s", program, c.Name), c.Summary)
	}
	return fmt.Sprintf("%s\nFor a command's flags, run \"%s COMMAND --help\".\n", &out, program)
}
