package command

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/pflag"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // The auth providers that kubectl knows.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// ErrNoCluster means that there is neither a kubeconfig nor a service account.
var ErrNoCluster = errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")

// A Connection is the flags by which kubectl chooses a cluster and a namespace.
type Connection struct {
	Kubeconfig, Context string
	// Namespace is the flag as given. [Connection.DefaultedNamespace] falls back as kubectl does.
	Namespace string
}

// Bind declares --kubeconfig, --context and -n, whose meaning each command gives.
func (c *Connection) Bind(flags *pflag.FlagSet, namespaceUsage string) {
	flags.StringVar(&c.Kubeconfig, "kubeconfig", "", "kubeconfig `file`; otherwise KUBECONFIG, ~/.kube/config or the pod's service account")
	flags.StringVar(&c.Context, "context", "", "`name` of the kubeconfig's context")
	flags.StringVarP(&c.Namespace, "namespace", "n", "", namespaceUsage)
}

// Config logs in, for however long the user takes over that, and returns a
// configuration that limits each request to timeout.
func (c Connection) Config(ctx context.Context, timeout time.Duration) (*rest.Config, error) {
	config, err := c.loader().ClientConfig()
	if err != nil {
		return nil, loadError(err)
	}
	if err := logIn(ctx, config); err != nil {
		return nil, fmt.Errorf("log in: %w", err)
	}
	config.Timeout, config.WarningHandlerWithContext = timeout, rest.NoWarnings{}
	return config, nil
}

// DefaultedNamespace returns the flag, or else the context's or the pod's namespace.
func (c Connection) DefaultedNamespace() (string, error) {
	if c.Namespace != "" {
		return c.Namespace, nil
	}
	namespace, _, err := c.loader().Namespace()
	if err != nil {
		return "", loadError(err)
	}
	return namespace, nil
}

func (c Connection) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = c.Kubeconfig, nil // Migrating would write a file.
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: c.Context})
}

func loadError(err error) error {
	if clientcmd.IsEmptyConfig(err) {
		return ErrNoCluster
	}
	return fmt.Errorf("load the kubeconfig: %w", err)
}

// logIn runs an exec plugin, which client-go would otherwise do within the first
// request's timeout. client-go keeps the credential for every later client.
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

// unsent answers a request without sending it.
type unsent struct{}

func (unsent) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody}, nil
}
