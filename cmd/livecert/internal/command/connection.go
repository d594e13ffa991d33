package command

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // The auth providers that kubectl knows.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ErrNoCluster means that there is neither a kubeconfig nor a service account.
var ErrNoCluster = errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")

// A Connection is the flags by which kubectl chooses a cluster, a user and a namespace.
type Connection struct {
	kubeconfig string
	overrides  clientcmd.ConfigOverrides
}

// Bind declares client-go's connection flags. Each subcommand says what -n means
// to it, and which limit a request has without --request-timeout.
func (c *Connection) Bind(cmd *cobra.Command, namespaceUsage, defaultTimeout string) {
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.ContextOverrideFlags.Namespace.Description = namespaceUsage
	names.Timeout.Default = ""
	names.Timeout.Description = "The limit for each request to the API server, or 0 for none (default " + defaultTimeout + ")"

	flags := pflag.NewFlagSet("connection", pflag.ContinueOnError)
	flags.StringVar(&c.kubeconfig, clientcmd.RecommendedConfigPathFlag, "", "Path to the kubeconfig file; otherwise KUBECONFIG, ~/.kube/config or the pod's service account")
	clientcmd.BindOverrideFlags(&c.overrides, flags, names)
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != clientcmd.FlagNamespace {
			flag.Annotations = map[string][]string{connectionFlag: nil}
		}
	})
	cmd.Flags().AddFlagSet(flags)
	c.completeFlags(cmd)
}

// Config logs in, for however long the user takes over that, and returns the
// configuration for clients. Without --request-timeout, each request is limited
// to defaultTimeout.
func (c *Connection) Config(ctx context.Context, defaultTimeout time.Duration) (*rest.Config, error) {
	timeout, err := c.requestTimeout(defaultTimeout)
	if err != nil {
		return nil, UsageError{err}
	}
	config, err := c.loader().ClientConfig()
	if err != nil {
		return nil, loadError(err)
	}
	config.Timeout = timeout
	config.WarningHandlerWithContext = rest.NoWarnings{}
	// Each subcommand bounds its own concurrency, so it needs no rate limit.
	config.QPS = -1
	// client-go ignores --as when it falls back on the pod's service account. The
	// command would then act with other rights than the user asked for.
	if user := c.overrides.AuthInfo; user.Impersonate != "" && config.Impersonate.UserName == "" {
		config.Impersonate = rest.ImpersonationConfig{UserName: user.Impersonate, UID: user.ImpersonateUID, Groups: user.ImpersonateGroups}
	}
	if err := logIn(ctx, config); err != nil {
		return nil, fmt.Errorf("log in: %w", err)
	}
	return config, nil
}

func (c *Connection) requestTimeout(defaultTimeout time.Duration) (time.Duration, error) {
	if c.overrides.Timeout == "" {
		return defaultTimeout, nil
	}
	timeout, err := clientcmd.ParseTimeout(c.overrides.Timeout)
	if err != nil {
		return 0, fmt.Errorf("--request-timeout: %w", err)
	}
	if timeout < 0 {
		return 0, errors.New("--request-timeout is negative")
	}
	return timeout, nil
}

// Namespace returns the value of -n, which may be empty.
func (c *Connection) Namespace() string {
	return c.overrides.Context.Namespace
}

// DefaultedNamespace returns the value of -n, or else the context's or the pod's namespace.
func (c *Connection) DefaultedNamespace() (string, error) {
	namespace, _, err := c.loader().Namespace()
	if err != nil {
		return "", loadError(err)
	}
	return namespace, nil
}

func (c *Connection) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	rules.MigrationRules = nil // Migrating an old kubeconfig would write a file.
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &c.overrides)
}

func loadError(err error) error {
	if clientcmd.IsEmptyConfig(err) {
		return ErrNoCluster
	}
	return fmt.Errorf("load the kubeconfig: %w", err)
}

// logIn runs the kubeconfig's exec plugin, if it has one. client-go would otherwise
// do that within the first request's timeout, which a login in a browser outlasts.
// client-go keeps the credential for every later client.
func logIn(ctx context.Context, config *rest.Config) error {
	if config.ExecProvider == nil {
		return nil
	}
	authenticated, err := rest.HTTPWrappersForConfig(config, unsent{})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
	if err != nil {
		return err
	}
	response, err := authenticated.RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// unsent is a transport that answers a request without sending it.
type unsent struct{}

func (unsent) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody}, nil
}
