// Package examples_test builds the examples and runs them as a user would.
package examples_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/test/internal/rig"
)

const examples = "../../examples/"

var suite testcluster.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

// build compiles an example, with the race detector if the tests have it.
func build(t *testing.T, example string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "example.exe")
	args := []string{"build", "-o", path}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	out, err := exec.CommandContext(t.Context(), "go", append(args, examples+example)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return path
}

// A process is a running example. It must exit cleanly when the test ends.
type process struct {
	mu  sync.Mutex
	out bytes.Buffer
}

func launch(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{}
	cmd.Stdout, cmd.Stderr = p, p
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		if runtime.GOOS == "windows" { // which has no interrupt to send
			require.NoError(t, cmd.Process.Kill())
			_ = cmd.Wait()
			return
		}
		_ = cmd.Process.Signal(os.Interrupt) // Wait tells if it has died.
		err := cmd.Wait()
		if t.Failed() {
			t.Logf("%s:\n%s", cmd, p.output())
		}
		require.NoError(t, err, p.output())
	})
	return p
}

func (p *process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.out.Write(text)
}

func (p *process) output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.out.String()
}

// awaitNext waits for text to appear after what has been printed so far.
func (p *process) awaitNext(t *testing.T, text string) {
	t.Helper()
	from := len(p.output())
	rig.AwaitTrue(t, fmt.Sprintf("prints %q", text), func() bool { return strings.Contains(p.output()[from:], text) })
}

func writeFile(t *testing.T, dir, name string, content []byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
}

func writePair(t *testing.T, dir, name string, cert *testcerts.Cert) {
	t.Helper()
	writeFile(t, dir, name+".crt", cert.CertPEM())
	writeFile(t, dir, name+".key", cert.KeyPEM())
}

// The demos are only for running: they stand on the tests' fixtures.
func TestExamplesCanBeCopied(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{join .Imports "\n"}}`, examples+"operator/...", examples+"mtls/...").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "livecert/provider")
	require.NotContains(t, string(out), "/internal/")
	require.NotContains(t, string(out), "livecert/examples")
}
