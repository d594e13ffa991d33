package command

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// completionTimeout is short, because the shell is blocked meanwhile.
const completionTimeout = 5 * time.Second

// CompleteWith makes the shell offer these values for a flag of cmd.
func CompleteWith(cmd *cobra.Command, flag string, values ...string) {
	completeFlag(cmd, flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// CompleteWithFiles makes the shell offer file names for these flags of cmd.
func CompleteWithFiles(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		completeFlag(cmd, flag, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault))
	}
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // The program names a flag that it has not declared.
	}
}

func (c *Connection) completeFlags(cmd *cobra.Command) {
	CompleteWithFiles(cmd, clientcmd.RecommendedConfigPathFlag, clientcmd.FlagCAFile, clientcmd.FlagCertFile, clientcmd.FlagKeyFile)
	completeFlag(cmd, clientcmd.FlagContext, fromKubeconfig(c, func(config clientcmdapi.Config) map[string]*clientcmdapi.Context { return config.Contexts }))
	completeFlag(cmd, clientcmd.FlagClusterName, fromKubeconfig(c, func(config clientcmdapi.Config) map[string]*clientcmdapi.Cluster { return config.Clusters }))
	completeFlag(cmd, clientcmd.FlagAuthInfoName, fromKubeconfig(c, func(config clientcmdapi.Config) map[string]*clientcmdapi.AuthInfo { return config.AuthInfos }))
	completeFlag(cmd, clientcmd.FlagNamespace, func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return c.Names(cmd.Context(), corev1.SchemeGroupVersion.WithResource("namespaces"), ""), cobra.ShellCompDirectiveNoFileComp
	})
}

// fromKubeconfig offers the names in one section of the kubeconfig.
func fromKubeconfig[V any](c *Connection, section func(clientcmdapi.Config) map[string]V) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		config, err := c.loader().RawConfig()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return slices.Sorted(maps.Keys(section(config))), cobra.ShellCompDirectiveNoFileComp
	}
}

// Names lists objects for shell completion, and fetches only their metadata. It
// returns no error, because a shell has no place to show one.
func (c *Connection) Names(ctx context.Context, resource schema.GroupVersionResource, namespace string) []string {
	config, err := c.Config(ctx, completionTimeout)
	if err != nil {
		return nil
	}
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil
	}
	var names []string
	_ = EachItem(ctx, client.Resource(resource).Namespace(namespace).List, metav1.ListOptions{}, func(object *metav1.PartialObjectMetadata) {
		names = append(names, Printable(object.Name))
	})
	return names
}
