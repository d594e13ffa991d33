package rotation

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/kube/inject"
)

var progressColumns = command.Columns{len("15:04:05Z"), len("requested")}

// progress prints the lines of "livecert rotate". It ignores write errors,
// because the exit code tells the outcome.
type progress struct {
	stdout io.Writer
	// statusCommand is what the user can type to see the report.
	statusCommand string
	said          sets.Set[string]
}

func newProgress(cmd *cobra.Command, secret types.NamespacedName) *progress {
	return &progress{
		stdout:        cmd.OutOrStdout(),
		statusCommand: fmt.Sprintf("%s status %s -n %s", cmd.Root().DisplayName(), secret.Name, secret.Namespace),
		said:          sets.New[string](),
	}
}

// say prints a line, unless an earlier poll has printed the same.
func (p *progress) say(label, text string) {
	if p.said.Has(label + text) {
		return
	}
	p.said.Insert(label + text)
	page := command.NewPage(p.stdout)
	page.Row(progressColumns, time.Now().UTC().Format(time.TimeOnly+"Z"), label, text)
	_, _ = io.WriteString(p.stdout, page.String())
}

func (p *progress) warn(errs ...error) {
	for _, err := range errs {
		p.say("warning", inject.Reportable(err).Error())
	}
}

func (p *progress) warnOfOtherTrust(r *report) {
	for _, warning := range r.trustWarnings() {
		p.say("warning", warning)
	}
}

func (p *progress) sayHowToFollow() {
	_, _ = fmt.Fprintln(p.stdout, "To see how far it has come:", command.Printable(p.statusCommand))
}
