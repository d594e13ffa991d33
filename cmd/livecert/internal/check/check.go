// Package check is "livecert check", which says why the API server refuses a
// webhook's certificate. It only reads, and works for any webhook.
package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
)

const usage = `Usage:
  %[1]s check                  every admission webhook, CRD conversion and APIService
  %[1]s check KIND[/NAME]...   such as validatingwebhookconfiguration/shop-hooks
  %[1]s check KIND NAME...     such as crd orders.shop.example.com
  %[1]s check --cert FILE [--key FILE] [--ca FILE] [--host NAME]   files, no cluster

It exits with 1 for a problem, with 2 if there is none but something could not
be checked or the usage is wrong, and otherwise with 0.
`

type options struct {
	connection command.Connection
	timeout    time.Duration
	direct     bool
	files      files
	output     string
	objects    []selection
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Command returns the subcommand.
func Command() command.Command { return dialing(new(net.Dialer).DialContext) }

func dialing(dial dialFunc) command.Command {
	return command.Command{
		Name: "check", Summary: "Say why the API server refuses a webhook's certificate.", Usage: usage,
		Bind: func(flags *pflag.FlagSet) command.Run {
			var o options
			o.bind(flags)
			return func(ctx context.Context, in command.Invocation) (int, error) {
				if err := o.complete(flags, in.Args); err != nil {
					return 0, command.UsageError{Err: err}
				}
				return o.run(ctx, dial, in.Stdout)
			}
		},
	}
}

func (o options) run(ctx context.Context, dial dialFunc, stdout io.Writer) (int, error) {
	var results []result
	if o.files.cert != "" {
		results = []result{o.files.check(time.Now())}
	} else {
		cluster, err := connect(ctx, o, dial)
		if err != nil {
			return 0, err
		}
		results = cluster.check(ctx, o.objects)
	}
	report := newReport(results)
	report.namespace = o.connection.Namespace
	text := report.table
	if o.output == "json" {
		text = report.json
	}
	_, err := io.WriteString(stdout, command.Printable(text()))
	return report.exitCode(), err
}

func (o *options) bind(flags *pflag.FlagSet) {
	flags.StringVarP(&o.output, "output", "o", "table", "`format`: table or json")
	o.connection.Bind(flags, "check only the entries that call a Service in this `namespace`")
	flags.DurationVar(&o.timeout, "timeout", 10*time.Second, "limit for each request and each handshake, but not for logging in")
	flags.BoolVar(&o.direct, "direct", false, "dial pods at their addresses instead of by port-forward")
	flags.StringVar(&o.files.cert, "cert", "", "`file` with a certificate chain")
	flags.StringVar(&o.files.key, "key", "", "`file` with its key, unless that is in the same file")
	flags.StringVar(&o.files.ca, "ca", "", "`file` with the CAs that must verify it")
	flags.StringVar(&o.files.host, "host", "", "`name` that it must be good for, such as hooks.shop.svc")
}

func (o *options) complete(flags *pflag.FlagSet, args []string) (err error) {
	given := func(names ...string) bool { return slices.ContainsFunc(names, flags.Changed) }
	switch {
	case o.output != "table" && o.output != "json":
		return fmt.Errorf("unknown output format %q", o.output)
	case o.timeout <= 0:
		return errors.New("--timeout must be positive")
	case o.files.cert == "" && given("cert", "key", "ca", "host"):
		return errors.New("checking files needs --cert with a file's name")
	case o.files.key == "" && given("key"), o.files.ca == "" && given("ca"), o.files.host == "" && given("host"):
		// An unset shell variable must not turn a check off.
		return errors.New("--key, --ca and --host must not be empty")
	case o.files.cert != "" && (len(args) > 0 || given("direct", "namespace")):
		return errors.New("--cert checks files, so it takes neither objects nor --direct nor -n")
	}
	o.objects, err = parseSelections(args)
	return err
}
