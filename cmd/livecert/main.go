// Command livecert says why the API server refuses a webhook's certificate.
// It only reads, and works for any webhook. Run "livecert check --help".
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

const usage = `Say why the API server refuses a webhook's certificate.

Usage:
  %[1]s check                  every admission webhook, CRD conversion and APIService
  %[1]s check KIND[/NAME]...   such as validatingwebhookconfiguration/shop-hooks
  %[1]s check --cert FILE [--key FILE] [--ca FILE] [--host NAME]   files, no cluster

It exits with 1 for a problem, with 2 if there is none but something could not
be checked or the usage is wrong, and otherwise with 0.

Flags:
%[2]s`

const (
	exitOK = iota
	exitProblem
	exitUnchecked
)

type options struct {
	kubeconfig, context string
	timeout             time.Duration
	direct              bool
	files               files
	output              string
	objects             []selection
}

// A command holds what the program takes from its surroundings.
type command struct {
	stdout, stderr io.Writer
	dial           func(ctx context.Context, network, address string) (net.Conn, error)
}

func main() {
	os.Exit(command{os.Stdout, os.Stderr, new(net.Dialer).DialContext}.run(context.Background(), os.Args))
}

func (c command) run(ctx context.Context, args []string) int {
	name := "livecert"
	if strings.HasPrefix(filepath.Base(args[0]), "kubectl-") {
		name = "kubectl livecert"
	}
	var o options
	flags := o.flags()
	err := o.parse(flags, args[1:])
	switch {
	case errors.Is(err, pflag.ErrHelp):
		_, _ = fmt.Fprintf(c.stdout, usage, name, flags.FlagUsagesWrapped(width))
		return exitOK
	case err != nil:
		return c.fail(fmt.Errorf("%w; see \"%s check --help\"", err, name))
	}

	var results []result
	if o.files.cert != "" {
		results = []result{o.files.check(time.Now())}
	} else {
		cluster, err := connect(o, c.dial)
		if err != nil {
			return c.fail(err)
		}
		results = cluster.check(ctx, o.objects)
	}
	report := newReport(results)
	text := report.table
	if o.output == "json" {
		text = report.json
	}
	if _, err := io.WriteString(c.stdout, printable(text())); err != nil {
		return c.fail(err)
	}
	return report.exitCode()
}

func (c command) fail(err error) int {
	_, _ = fmt.Fprintln(c.stderr, "error:", printable(err.Error()))
	return exitUnchecked
}

func (o *options) flags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SortFlags = false
	flags.StringVarP(&o.output, "output", "o", "table", "`format`: table or json")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig `file`; otherwise KUBECONFIG, ~/.kube/config or the pod's service account")
	flags.StringVar(&o.context, "context", "", "`name` of the kubeconfig's context")
	flags.DurationVar(&o.timeout, "timeout", 10*time.Second, "limit for each request and each handshake")
	flags.BoolVar(&o.direct, "direct", false, "dial pods at their addresses instead of by port-forward")
	flags.StringVar(&o.files.cert, "cert", "", "`file` with a certificate chain")
	flags.StringVar(&o.files.key, "key", "", "`file` with its key, unless that is in the same file")
	flags.StringVar(&o.files.ca, "ca", "", "`file` with the CAs that must verify it")
	flags.StringVar(&o.files.host, "host", "", "`name` that it must be good for, such as hooks.shop.svc")
	return flags
}

func (o *options) parse(flags *pflag.FlagSet, args []string) (err error) {
	if err := flags.Parse(args); err != nil {
		return err
	}
	given := func(names ...string) bool { return slices.ContainsFunc(names, flags.Changed) }
	switch command := flags.Arg(0); {
	case command == "help":
		return pflag.ErrHelp
	case command == "":
		return errors.New("no command given")
	case command != "check":
		return fmt.Errorf("unknown command %q", command)
	case o.output != "table" && o.output != "json":
		return fmt.Errorf("unknown output format %q", o.output)
	case o.timeout <= 0:
		return errors.New("--timeout must be positive")
	case o.files.cert == "" && given("cert", "key", "ca", "host"):
		return errors.New("checking files needs --cert with a file's name")
	case o.files.key == "" && given("key"), o.files.ca == "" && given("ca"), o.files.host == "" && given("host"):
		// An unset shell variable must not turn a check off.
		return errors.New("--key, --ca and --host must not be empty")
	case o.files.cert != "" && (flags.NArg() > 1 || given("direct")):
		return errors.New("--cert checks files, so it takes neither objects nor --direct")
	}
	o.objects, err = parseSelections(flags.Args()[1:])
	return err
}
