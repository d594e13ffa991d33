// Package setup is "livecert setup", which reads an operator's manifests and
// prints what it takes to adopt livecert. It needs no cluster, and changes no file.
package setup

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
)

const example = `  kustomize build config/default | livecert setup --mode MODE -f -
  helm template NAME CHART -n shop | livecert setup --mode MODE -n shop -f -`

const help = `Print the Go lines and the RBAC that an operator's manifests call for.

Modes:
  guard     an issuer such as cert-manager fills the Secret, and an injector the CA bundles
  inject    an issuer fills the Secret, and livecert the CA bundles
  rotator   livecert fills both, from a CA of its own

It changes no file. It exits with 1 if it had to leave a webhook out, with 2 if
it could print nothing, and otherwise with 0.`

type mode string

const (
	guard   mode = "guard"
	inject  mode = "inject"
	rotator mode = "rotator"
)

type options struct {
	mode                       mode
	files                      []string
	namespace, service, secret string
	rbac, output               string
}

// Command returns the subcommand, which reads stdin for "-f -".
func Command(stdin io.Reader) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:     "setup --mode MODE -f FILE",
		Short:   "Print the Go lines and the RBAC that an operator's manifests call for",
		Long:    help,
		Example: example,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.check(args); err != nil {
				return command.UsageError{Err: err}
			}
			return o.run(stdin, cmd)
		},
	}
	o.bind(cmd.Flags())
	command.CompleteWithFiles(cmd, "filename")
	command.CompleteWith(cmd, "mode", string(guard), string(inject), string(rotator))
	command.CompleteWith(cmd, "rbac", "yaml", "markers")
	command.CompleteWith(cmd, "output", "text", "json", "yaml")
	return cmd
}

func (o *options) bind(flags *pflag.FlagSet) {
	flags.StringVar((*string)(&o.mode), "mode", "", "`mode`: guard, inject or rotator")
	flags.StringSliceVarP(&o.files, "filename", "f", nil, "`file` or directory with rendered manifests, or - for standard input; may be repeated")
	flags.StringVarP(&o.namespace, "namespace", "n", "", "`namespace` of the objects that name none")
	flags.StringVar(&o.service, "service", "", "`name` of the only Service to set up")
	flags.StringVar(&o.secret, "secret", "", "`name` of the certificate's Secret, if the manifests do not show it")
	flags.StringVar(&o.rbac, "rbac", "yaml", "`form` of the RBAC: yaml, or markers for kubebuilder")
	flags.StringVarP(&o.output, "output", "o", "text", "`format`: text, json, or yaml for the RBAC alone")
}

func (o *options) check(args []string) error {
	switch {
	case len(args) > 0:
		return fmt.Errorf("unexpected argument %q: name each file with -f", args[0])
	case !slices.Contains([]mode{guard, inject, rotator}, o.mode):
		return errors.New("--mode must be guard, inject or rotator")
	case len(o.files) == 0:
		return errors.New("name the manifests with -f FILE, or -f - for standard input")
	case o.rbac != "yaml" && o.rbac != "markers":
		return errors.New("--rbac must be yaml or markers")
	case !slices.Contains([]string{"text", "json", "yaml"}, o.output):
		return fmt.Errorf("unknown output format %q", o.output)
	case o.output == "yaml" && o.rbac == "markers":
		return errors.New("-o yaml prints whole roles, so it does not go with --rbac markers")
	}
	if o.namespace != "" {
		if err := checkName("--namespace", o.namespace, validation.IsDNS1123Label); err != nil {
			return err
		}
	}
	if o.secret != "" {
		return checkName("--secret", o.secret, validation.IsDNS1123Subdomain)
	}
	return nil
}

func (o *options) run(stdin io.Reader, cmd *cobra.Command) error {
	m, err := readManifests(o.files, stdin, o.namespace)
	if err != nil {
		return err
	}
	servers, leftOut, err := findServers(m, o.service)
	switch {
	case err != nil:
		return err
	case len(servers) == 0:
		return fmt.Errorf("there is nothing to set up: %s", strings.Join(leftOut.causes, "; "))
	case len(servers) > 1 && o.secret != "":
		return fmt.Errorf("the manifests have %d servers: say with --service which one --secret is for", len(servers))
	}
	r := report{Mode: o.mode, LeftOut: leftOut.causes}
	for _, s := range servers {
		p, err := o.plan(m, s)
		if err != nil {
			return err
		}
		sameSecret := func(other plan) bool { return other.Namespace == p.Namespace && other.Secret == p.Secret }
		if o.mode == rotator && slices.ContainsFunc(r.Servers, sameSecret) {
			// Each would prune a CA without waiting for the other's targets.
			return fmt.Errorf("%s shares secret %s with another server, but each rotator needs its own: set them up one by one, with --service and --secret", s, p.Secret)
		}
		r.Servers = append(r.Servers, p)
	}

	text := r.text()
	switch o.output {
	case "json":
		text = command.Printable(command.JSON(r))
	case "yaml":
		text = r.roles()
		_, _ = io.WriteString(cmd.ErrOrStderr(), r.notes()+r.omissions())
	}
	if _, err := io.WriteString(cmd.OutOrStdout(), text); err != nil || !leftOut.matter {
		return err
	}
	return command.ExitStatus(command.ExitProblem)
}

func (o *options) plan(m manifests, s *server) (p plan, err error) {
	if s.secret, err = findSecret(m, s, o.mode, o.secret); err != nil {
		return p, err
	}
	p = plan{Namespace: s.namespace, Services: s.serviceNames(), ServiceAccounts: s.accounts(), Secret: s.secret.name, SecretFrom: s.secret.from, scaffold: s.isScaffold()}
	for _, w := range s.workloads {
		p.Workloads = append(p.Workloads, w.GetKind()+"/"+w.GetName())
	}
	for _, t := range s.targets {
		p.Targets = append(p.Targets, t.spec().String())
	}
	p.Imports, p.Go = goImports(s, o.mode), goLines(s, o.mode)
	p.Remove, p.Notes = removals(m, s, o.mode), notes(m, s, o.mode)
	if rules := rulesFor(s, o.mode); o.rbac == "markers" {
		p.Markers = markers(rules)
		p.RBAC, err = markerBindings(m, s)
	} else {
		p.RBAC, err = roles(s, rules)
	}
	return p, err
}
