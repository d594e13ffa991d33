// Package check is "livecert check", which says why the API server refuses a
// webhook's certificate. It only reads, and works for any webhook.
//
// It lists the entries, resolves the server of each to endpoints, shakes hands
// with those, and then judges each entry by the answers. See [cluster.check].
package check

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
)

const help = `Say why the API server refuses a webhook's certificate, and what to do about it.

It reads the caBundle of each admission webhook, CRD conversion and APIService as
the API server does, and shakes hands with each ready endpoint, up to 32 at once.
It judges certificates, and not the API server's route to them. It only reads.

It exits with 1 for a problem, with 2 if there is none but something could not
be checked or the usage is wrong, and otherwise with 0.

-o json and -o yaml print status and entries. An entry has endpoints, with their
certificates, perhaps a note, and findings. A finding has problem, cure, perhaps
endpoints and a command to run, and one of these causes:
  problem    chain   unknown-authority, host-not-covered (also for another server's),
                     expired, not-yet-valid, wrong-usage, name-constraints, invalid-chain
             bundle  empty-bundle, junk-bundle
             server  no-service, no-port, no-endpoint, handshake-failed, unavailable,
                     no-apiservice, connection-refused (while another endpoint answers)
             files   bad-pair
  unchecked  route   denied, unreachable, timeout, not-found, unreadable
             entry   no-webhook, headless-service
  warning    chain   expiring (under a tenth of its life is left), replicas-differ,
                     not-verified (insecureSkipTLSVerify)
             form    bundle-content, pair-content (a block was skipped),
                     bundle-format, pair-format (only livecert reads it)

Some entries are called in another way. A note says what was not seen, and does
not change the exit code.
  A URL or ExternalName on loopback is the control plane's. It is dialled only if
    the kubeconfig's server is on loopback too.
  The Service default/kubernetes is the API server itself. The verdict is that of
    the APIService which the path names.
  With --enable-aggregator-routing the API server refuses an ExternalName, and
    without it a headless Service. An available APIService has proved its route.
  Port-forward bypasses Istio, Linkerd, Kuma, Consul and App Mesh.
  A request for a client certificate, and internalTrafficPolicy: Local, work or
    fail by how and where the API server runs.`

const example = `  livecert check                # every admission webhook, CRD conversion and APIService
  livecert check -n shop        # those that call a Service in that namespace
  livecert check validatingwebhookconfiguration/shop-hooks
  livecert check crd orders.shop.example.com
  livecert check --cert tls.crt --key tls.key --ca ca.crt --host hooks.shop.svc`

type options struct {
	connection command.Connection
	timeout    time.Duration
	direct     bool
	files      files
	output     command.Format
}

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Command returns the subcommand.
func Command() *cobra.Command {
	return newCommand(new(net.Dialer).DialContext)
}

// newCommand takes the dialer for the endpoints that no port-forward leads to.
func newCommand(dial dialFunc) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:               "check [KIND[/NAME]... | KIND NAME... | --cert FILE]",
		Short:             "Say why the API server refuses a webhook's certificate",
		Long:              help,
		Example:           example,
		ValidArgsFunction: o.completeObjects,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.validate(cmd.Flags(), args); err != nil {
				return command.UsageError{Err: err}
			}
			results, err := o.check(cmd.Context(), args, dial)
			if err != nil {
				return err
			}
			report := newReport(results)
			report.namespace = o.connection.Namespace()
			return o.output.Print(cmd.OutOrStdout(), report)
		},
	}
	o.bind(cmd)
	return cmd
}

func (o *options) bind(cmd *cobra.Command) {
	o.output.Bind(cmd)
	flags := cmd.Flags()
	flags.DurationVar(&o.timeout, "timeout", 10*time.Second, "limit for each handshake and each request, but not for logging in")
	flags.BoolVar(&o.direct, "direct", false, "dial pods at their addresses instead of by port-forward; URLs and ExternalNames are always dialled directly")
	flags.StringVar(&o.files.cert, "cert", "", "`file` with a certificate chain")
	flags.StringVar(&o.files.key, "key", "", "`file` with its key, unless that is in the same file")
	flags.StringVar(&o.files.ca, "ca", "", "`file` with the CAs that must verify it; otherwise the issuer is not verified")
	flags.StringVar(&o.files.host, "host", "", "`name` that it must be good for, such as hooks.shop.svc; otherwise neither name nor usage is verified")
	command.CompleteWithFiles(cmd, "cert", "key", "ca")
	o.connection.Bind(cmd, "check only the entries that call a Service in this `namespace`; the context's does not apply", "--timeout")
}

func (o *options) validate(flags *pflag.FlagSet, args []string) error {
	if o.timeout <= 0 {
		return errors.New("--timeout must be positive")
	}
	if o.files.cert == "" {
		if slices.ContainsFunc([]string{"cert", "key", "ca", "host"}, flags.Changed) {
			return errors.New("checking files needs --cert with a file's name")
		}
		return nil
	}
	// An unset shell variable must not turn a part of the check off.
	for _, name := range []string{"key", "ca", "host"} {
		if flags.Changed(name) && flags.Lookup(name).Value.String() == "" {
			return fmt.Errorf("--%s must not be empty", name)
		}
	}
	if len(args) > 0 || flags.Changed("direct") || flags.Changed("namespace") {
		return errors.New("--cert checks files, so it takes neither objects nor --direct nor -n")
	}
	return nil
}

// check judges the files if there are any, and otherwise the objects that args name.
func (o *options) check(ctx context.Context, args []string, dial dialFunc) ([]result, error) {
	if o.files.cert != "" {
		return []result{o.files.check(time.Now())}, nil
	}
	selections, err := parseSelections(args)
	if err != nil {
		return nil, command.UsageError{Err: err}
	}
	cluster, err := connect(ctx, o, dial)
	if err != nil {
		return nil, err
	}
	return cluster.check(ctx, selections), nil
}
