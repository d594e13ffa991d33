package command

import (
	"encoding/json"
	"errors"
	"io"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// A Format is the value of -o, the form in which a report is printed.
type Format string

const (
	formatTable Format = "table"
	formatJSON  Format = "json"
	formatYAML  Format = "yaml"
)

// Bind declares -o.
func (f *Format) Bind(cmd *cobra.Command) {
	*f = formatTable
	cmd.Flags().VarP(f, "output", "o", "table, json or yaml")
	CompleteWith(cmd, "output", string(formatTable), string(formatJSON), string(formatYAML))
}

// Set implements [pflag.Value].
func (f *Format) Set(value string) error {
	switch format := Format(value); format {
	case formatTable, formatJSON, formatYAML:
		*f = format
		return nil
	default:
		return errors.New("unknown output format; use table, json or yaml")
	}
}

// String implements [pflag.Value].
func (f *Format) String() string { return string(*f) }

// Type implements [pflag.Value].
func (f *Format) Type() string { return "format" }

// A Report is what a subcommand found. Its JSON and YAML forms are its exported fields.
type Report interface {
	// WriteTable writes the form for people.
	WriteTable(*Page)
	// ExitCode is the same in every form.
	ExitCode() int
}

// Print writes report to w. Its result is the one for the subcommand to return.
func (f *Format) Print(w io.Writer, report Report) error {
	var text string
	switch *f {
	case formatJSON:
		text = JSON(report)
	case formatYAML:
		encoded, err := yaml.Marshal(report)
		if err != nil {
			return err
		}
		text = string(encoded)
	default:
		page := NewPage(w)
		report.WriteTable(page)
		text = page.String()
	}
	if _, err := io.WriteString(w, Printable(text)); err != nil {
		return err
	}
	if code := report.ExitCode(); code != ExitOK {
		return ExitStatus(code)
	}
	return nil
}

// JSON returns a report as -o json prints it.
func JSON[R any](report R) string {
	encoded, _ := json.MarshalIndent(report, "", "  ") // Strings always encode, and so do a certificate's dates.
	return string(encoded) + "\n"
}
