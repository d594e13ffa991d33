// Package rotation is "livecert status" and "livecert rotate", which operate the
// rotator through its Secret.
//
// Both read the cluster into an observation, and derive a report from that.
// status prints one report, and "rotate --wait" polls it.
package rotation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
)

const defaultRequestTimeout = 30 * time.Second

// clusterFlags are the flags that both subcommands have.
type clusterFlags struct {
	connection    command.Connection
	allNamespaces bool
}

func (f *clusterFlags) bind(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "look for bundles in the ConfigMaps of every namespace, not only the Secret's")
	f.connection.Bind(cmd, "`namespace` of the Secret; otherwise the context's", defaultRequestTimeout.String())
	cmd.ValidArgsFunction = f.completeSecret
}

func (f *clusterFlags) completeSecret(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	namespace, err := f.connection.DefaultedNamespace()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return f.connection.Names(cmd.Context(), corev1.SchemeGroupVersion.WithResource("secrets"), namespace), cobra.ShellCompDirectiveNoFileComp
}

// A cluster has the clients for one rotator's Secret and the objects around it.
type cluster struct {
	secret        types.NamespacedName
	allNamespaces bool
	typed         kubernetes.Interface
	dynamic       dynamic.Interface
	now           func() time.Time
}

func (f *clusterFlags) connect(ctx context.Context, args []string, now func() time.Time) (*cluster, error) {
	name, err := secretName(args)
	if err != nil {
		return nil, command.UsageError{Err: err}
	}
	config, err := f.connection.Config(ctx, defaultRequestTimeout)
	if err != nil {
		return nil, err
	}
	namespace, err := f.connection.DefaultedNamespace()
	if err != nil {
		return nil, err
	}
	c := &cluster{secret: types.NamespacedName{Namespace: namespace, Name: name}, allNamespaces: f.allNamespaces, now: now}
	c.typed, err = kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	c.dynamic, err = dynamic.NewForConfig(config)
	return c, err
}

// secretName takes NAME, or secret/NAME as kubectl prints it.
func secretName(args []string) (string, error) {
	if len(args) != 1 {
		return "", errors.New("name one Secret")
	}
	name := strings.TrimPrefix(strings.TrimPrefix(args[0], "secret/"), "secrets/")
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%q is not a Secret's name; a namespace goes after -n", args[0])
	}
	return name, nil
}
