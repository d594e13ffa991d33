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

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/pki/trust"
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
	flags := cmd.Flags()
	flags.StringVar((*string)(&o.mode), "mode", "", "`mode`: guard, inject or rotator")
	flags.StringSliceVarP(&o.files, "filename", "f", nil, "`file` or directory with rendered manifests, or - for standard input; may be repeated")
	flags.StringVarP(&o.namespace, "namespace", "n", "", "`namespace` of the objects that name none")
	flags.StringVar(&o.service, "service", "", "`name` or name:port of the only Service to set up")
	flags.StringVar(&o.secret, "secret", "", "`name` of the certificate's Secret, if the manifests do not show it")
	flags.StringVar(&o.rbac, "rbac", "yaml", "`form` of the RBAC: yaml, or markers for kubebuilder")
	flags.StringVarP(&o.output, "output", "o", "text", "`format`: text, json, or yaml for the RBAC alone")
	command.CompleteWithFiles(cmd, "filename")
	command.CompleteWith(cmd, "mode", string(guard), string(inject), string(rotator))
	command.CompleteWith(cmd, "rbac", "yaml", "markers")
	command.CompleteWith(cmd, "output", "text", "json", "yaml")
	return cmd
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
	return nil
}

func (o *options) run(stdin io.Reader, cmd *cobra.Command) error {
	m, err := readManifests(o.files, stdin, o.namespace)
	if err != nil {
		return err
	}
	r, err := o.report(m)
	if err != nil {
		return err
	}
	out := command.NewPage(cmd.OutOrStdout())
	switch o.output {
	case "json":
		out.WriteString(command.Printable(command.JSON(r)))
	case "yaml":
		warnings := command.NewPage(cmd.ErrOrStderr())
		r.writeRoles(out, warnings)
		_, _ = io.WriteString(cmd.ErrOrStderr(), warnings.String())
	default:
		r.writeMarkdown(out)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.TrimRight(out.String(), "\n"))
	if err == nil && r.incomplete {
		return command.ExitStatus(command.ExitProblem)
	}
	return err
}

// report leaves out a server that it cannot plan for, and fails if that leaves none.
func (o *options) report(m *manifests) (*report, error) {
	callers, err := findCallers(m)
	if err != nil {
		return nil, err
	}
	r := &report{Mode: o.mode}
	servers := findServers(m, callers, o.service, r)
	switch {
	case len(servers)+len(r.LeftOut) == 0:
		return nil, fmt.Errorf("no webhook, CRD conversion or APIService calls a Service named %q", o.service)
	case len(servers) > 1 && o.secret != "":
		return nil, fmt.Errorf("say with --service which server --secret is for: %s", join(servers, func(s *server) string { return s.addresses[0] }))
	}
	owners := map[key]*server{}
	for _, s := range servers {
		p, err := o.plan(m, s, owners)
		if err != nil {
			r.leaveOut(fmt.Sprintf("%s, for %s", s, trust.List(s.targets, (*caller).String)), err, true)
			continue
		}
		r.Servers = append(r.Servers, p)
	}
	if len(r.Servers) == 0 {
		return nil, errors.New("nothing can be set up:\n- " + strings.Join(r.LeftOut, "\n- "))
	}
	return r, nil
}

// plan records in owners which server has each Secret. Two rotators cannot share one,
// since each would prune a CA without waiting for the other's targets.
func (o *options) plan(m *manifests, s *server, owners map[key]*server) (*plan, error) {
	secret, err := findSecret(m, s, o.mode, o.secret)
	if err != nil {
		return nil, err
	}
	id := key{s.namespace(), secret.name}
	if owner := owners[id]; owner != nil && o.mode == rotator {
		return nil, fmt.Errorf("it shares Secret %q with %s, but each rotator needs its own: give it one with --service %s --secret NAME", secret.name, owner, s.addresses[0])
	}
	owners[id] = s
	s.secret = secret
	return newPlan(m, s, o.mode, o.rbac == "markers")
}
