package command

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// usageTemplate differs from cobra's in that it wraps the flags to the terminal,
// and lists the twenty connection flags apart from a subcommand's own.
const usageTemplate = `Usage:
  {{if .HasAvailableSubCommands}}{{.CommandPath}} COMMAND{{else}}{{.UseLine}}{{end}}
{{if .HasExample}}
Examples:
{{.Example}}
{{end}}{{if .HasAvailableSubCommands}}
Commands:{{range .Commands}}{{if .IsAvailableCommand}}
  {{rpad .Name .NamePadding}} {{.Short}}{{end}}{{end}}
{{end}}
Flags:
{{flagUsages . false}}{{with flagUsages . true}}
Connection flags, as for kubectl:
{{.}}{{end}}{{if .HasAvailableSubCommands}}
For a command's flags, run "{{.CommandPath}} COMMAND --help".
{{end}}`

// connectionFlag is the annotation that marks a flag which chooses a cluster or a user.
const connectionFlag = "connection"

func init() {
	cobra.AddTemplateFunc("flagUsages", flagUsages)
}

// flagUsages describes either the connection flags of cmd, or its other flags.
func flagUsages(cmd *cobra.Command, connection bool) string {
	chosen := pflag.NewFlagSet(cmd.Name(), pflag.ContinueOnError)
	chosen.SortFlags = false
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if _, marked := flag.Annotations[connectionFlag]; marked == connection {
			chosen.AddFlag(flag)
		}
	})
	return chosen.FlagUsagesWrapped(widthOf(cmd.OutOrStdout()))
}
