// Package command has what livecert's subcommands share: the root command, the
// flags that choose a cluster, and output that is safe for a terminal.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The exit codes that all subcommands have.
const (
	// ExitOK means that nothing is wrong.
	ExitOK = iota
	// ExitProblem means that the subcommand found a problem.
	ExitProblem
	// ExitUnknown is for wrong usage, and for what could not be found out or done.
	ExitUnknown
)

// An ExitStatus ends the program with that exit code. It prints nothing, because
// the subcommand's output already gives the cause. Any other error is printed,
// and gives [ExitUnknown].
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// A UsageError is printed with a pointer to the subcommand's help.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }

// Main runs the subcommand that args name, and returns the exit code. As in
// os.Args, the program comes first.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer, subcommands ...*cobra.Command) int {
	root := newRoot(programName(args[0]), subcommands)
	credentials := credentialsIn(args)
	root.SetOut(newOutput(stdout, credentials))
	root.SetErr(newOutput(stderr, credentials))
	root.SetArgs(args[1:])

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return ExitOK
	}
	var status ExitStatus
	if errors.As(err, &status) {
		return int(status)
	}
	if errors.As(err, new(UsageError)) {
		err = fmt.Errorf("%w; see \"%s --help\"", err, cmd.CommandPath())
	}
	root.PrintErrln("error:", Printable(err.Error()))
	return ExitUnknown
}

// programName returns what the user typed to start the program. kubectl runs a
// program named kubectl-livecert as its plugin.
func programName(path string) string {
	if strings.HasPrefix(filepath.Base(path), "kubectl-") {
		return "kubectl livecert"
	}
	return "livecert"
}

func newRoot(program string, subcommands []*cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:         "livecert",
		Short:       "Look after the certificates of webhooks from outside their pods.",
		Version:     version(),
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: program},
		// Left to itself, cobra prints the help and exits with 0 when no
		// subcommand is given, which a script would take for a passed check.
		Args: cobra.ArbitraryArgs,
		RunE: refuseMissingSubcommand,

		SuggestionsMinimumDistance: 2,
		SilenceErrors:              true,
		SilenceUsage:               true,
	}
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return UsageError{err} })
	root.SetUsageTemplate(usageTemplate)
	for _, cmd := range subcommands {
		cmd.Example = strings.ReplaceAll(cmd.Example, "livecert "+cmd.Name(), program+" "+cmd.Name())
		cmd.Flags().SortFlags = false
		declareSwitches(root, cmd)
		root.AddCommand(cmd)
	}
	return root
}

func refuseMissingSubcommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return UsageError{errors.New("no command given")}
	}
	if similar := root.SuggestionsFor(args[0]); len(similar) > 0 {
		return UsageError{fmt.Errorf("unknown command %q (did you mean %q?)", args[0], similar[0])}
	}
	return UsageError{fmt.Errorf("unknown command %q", args[0])}
}

// declareSwitches tells root which flags of cmd take no value. Without that,
// cobra would read "livecert --direct check" as --direct=check.
func declareSwitches(root, cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.NoOptDefVal == "" || root.Flags().Lookup(flag.Name) != nil {
			return
		}
		hidden := *flag
		hidden.Hidden = true
		root.Flags().AddFlag(&hidden)
	})
}

// version returns the module's version, which the go command takes from the
// tag or the commit that it builds.
func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Version == "" {
		return "unknown"
	}
	return fmt.Sprintf("%s (%s)", info.Main.Version, info.GoVersion)
}
