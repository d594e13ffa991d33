// Package e2e_test deploys examples/operator on a cluster with real nodes, and
// counts the admissions that fail while its certificates change. Run it with
// make test-e2e. Without -context every test is skipped.
package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/livecert/livecert/internal/testing/podimage"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

// This is a flag and no variable of the environment, so that go test ./... never reaches a cluster.
var kubeContext = flag.String("context", "", "the context of KUBECONFIG whose cluster the tests may use")

const (
	exampleDir = "../../examples/operator"
	image      = "example.invalid/livecert-e2e:test"

	// runLimit ends the scenarios while there is still time to clean up.
	runLimit = 13 * time.Minute
	// waitLimit outlasts the 90 s that the kubelet may take to update a volume.
	waitLimit = 3 * time.Minute
)

var (
	cluster *testcluster.Server
	// ctx ends on an interrupt. The tests then fail and clean up, where the
	// signal alone would leave their webhooks behind.
	ctx context.Context
	// workDir has the livecert command, and a kubeconfig with no other context than ours.
	workDir string
)

func TestMain(m *testing.M) {
	flag.Parse()
	if *kubeContext == "" {
		os.Exit(m.Run())
	}
	code, err := runOnCluster(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
	}
	os.Exit(code)
}

func runOnCluster(m *testing.M) (code int, err error) {
	ctrllog.SetLogger(logr.Discard())
	interruptible, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	workDir, err = os.MkdirTemp("", "livecert-e2e-")
	if err != nil {
		return 1, err
	}
	defer func() { _ = os.RemoveAll(workDir) }()

	if err := connect(); err != nil {
		return 1, fmt.Errorf("connect to the context %q: %w", *kubeContext, err)
	}
	if err := build(interruptible); err != nil {
		return 1, err
	}
	var cancel context.CancelFunc
	ctx, cancel = context.WithTimeout(interruptible, runLimit)
	defer cancel()
	code = m.Run()
	return code, results.print(os.Stdout)
}

// connect also points KUBECONFIG at the chosen context alone, so that no
// command which a test runs can reach another cluster.
func connect() error {
	config, err := clientcmd.NewDefaultClientConfigLoadingRules().Load()
	if err != nil {
		return err
	}
	config.CurrentContext = *kubeContext
	if err := clientcmdapi.MinifyConfig(config); err != nil {
		return err
	}
	path := filepath.Join(workDir, "kubeconfig")
	if err := errors.Join(clientcmd.WriteToFile(*config, path), os.Setenv("KUBECONFIG", path)); err != nil {
		return err
	}
	cfg, err := clientcmd.BuildConfigFromFlags("", path)
	if err != nil {
		return err
	}
	cfg.QPS = -1
	cfg.Timeout = time.Minute
	cluster, err = testcluster.Connect(cfg)
	if err != nil {
		return err
	}
	_, err = cluster.Clientset.Discovery().ServerVersion()
	return err
}

// The programs in the image, beside the example as it is shipped.
const (
	// example has another webhook.go, which makes each call shake hands.
	example = "example"
	// server is ./server.
	server = "server"
)

// build loads the image, and puts the livecert command in workDir.
func build(ctx context.Context) error {
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {exampleDir + "/webhook.go": "testdata/webhook.go"}})
	if err != nil {
		return err
	}
	overlayPath := filepath.Join(workDir, "overlay.json")
	if err := os.WriteFile(overlayPath, overlay, 0o600); err != nil {
		return err
	}
	err = podimage.Load(ctx, image,
		podimage.Program{Name: "operator", Package: exampleDir},
		podimage.Program{Name: example, Package: exampleDir, Flags: []string{"-overlay", overlayPath}},
		podimage.Program{Name: server, Package: "./server"},
	)
	if err != nil {
		return err
	}
	command := exec.CommandContext(ctx, "go", "build", "-ldflags=-s -w", "-o", workDir, "../../cmd/livecert")
	command.Env = append(os.Environ(), "CGO_ENABLED=0") // On Linux, this shares the image's compiled packages.
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("build the livecert command: %w\n%s", err, output)
	}
	return nil
}

// scenario begins each test.
func scenario(t *testing.T) {
	t.Helper()
	if cluster == nil {
		t.Skip("this needs a cluster with nodes: run make test-e2e")
	}
	t.Parallel()
}

// livecert runs the command, and returns its standard output and exit code.
func livecert(t *testing.T, args ...string) (string, int) {
	t.Helper()
	var stdout, stderr strings.Builder
	command := exec.CommandContext(ctx, filepath.Join(workDir, "livecert"), args...)
	command.Stdout = &stdout
	command.Stderr = &stderr
	err := command.Run()
	require.NotNil(t, command.ProcessState, "livecert did not start: %v", err)
	t.Logf("livecert %s\n%s%s", strings.Join(args, " "), &stdout, &stderr)
	return stdout.String(), command.ProcessState.ExitCode()
}

// await calls try until it returns nil.
func await(t *testing.T, what string, try func() error) {
	t.Helper()
	require.NoError(t, poll(ctx, try), "waiting for %s", what)
}

// poll is slower than testcluster.Await, since a try costs requests to a busy cluster.
func poll(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		}
	}
}
