package kubebuilder_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/livecert/livecert"

// A project is the directory of a scaffold.
type project string

func scaffold(t *testing.T) project {
	t.Helper()
	p := project(filepath.Join(t.TempDir(), "shop"))
	require.NoError(t, os.Mkdir(string(p), 0o700))
	const kind = " --group=shop --kind=Order --make=false"
	p.run(t, "kubebuilder init --domain=example.com --repo=example.com/shop")
	p.run(t, "kubebuilder create api --version=v1 --resource --controller"+kind)
	p.run(t, "kubebuilder create api --version=v2 --resource --controller=false"+kind)
	p.run(t, "kubebuilder create webhook --version=v1 --defaulting --programmatic-validation --conversion --spoke=v2"+kind)
	p.run(t, "controller-gen object:headerFile=hack/boilerplate.go.txt paths=./...")
	// The scaffold has no flag for this, and a test listens only on loopback.
	p.edit(t, "cmd/main.go", `TLSOpts: webhookTLSOpts,`, "$0\nHost: \"127.0.0.1\",")
	return p
}

func (p project) clone(t *testing.T) project {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(string(p))))
	return project(dir)
}

// run runs a command as the project's author would, outside any workspace.
func (p project) run(t *testing.T, command string, more ...string) []byte {
	t.Helper()
	return p.runIn(t, "off", append(strings.Fields(command), more...)...)
}

func (p project) runIn(t *testing.T, workspace string, args ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = string(p), append(os.Environ(), "GOWORK="+workspace), &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s:\n%s%s", cmd, output, &stderr)
	return output
}

func (p project) edit(t *testing.T, name, pattern, replacement string) {
	t.Helper()
	path, expression := filepath.Join(string(p), name), regexp.MustCompile(pattern)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Regexp(t, expression, string(text))
	require.NoError(t, os.WriteFile(path, expression.ReplaceAll(text, []byte(replacement)), 0o600))
}

func (p project) pasteGo(t *testing.T, imports, lines string) {
	t.Helper()
	source, err := os.ReadFile(filepath.Join(string(p), "cmd/main.go"))
	require.NoError(t, err)
	for spec := range strings.Lines(imports) {
		if !strings.Contains(string(source), "\t"+spec) {
			p.edit(t, "cmd/main.go", `import \(\n`, "${0}"+spec)
		}
	}
	p.edit(t, "cmd/main.go", `if os.Getenv\("ENABLE_WEBHOOKS"\) != "false" \{\n`, "${0}"+lines)
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	p.run(t, "go mod edit", "-replace="+module+"="+root)
	p.run(t, "go mod tidy")
}

// manifests does what make manifests would with a controller-gen of its own, and renders the result.
func (p project) manifests(t *testing.T) string {
	t.Helper()
	p.run(t, "controller-gen rbac:roleName=manager-role crd webhook paths=./... output:crd:artifacts:config=config/crd/bases")
	return string(p.run(t, "kustomize build config/default"))
}

// build uses the workspace of hack/with-newest.sh, whose patch releases of the
// scaffold's dependencies are compiled already.
func (p project) build(t *testing.T, andTest bool) (binary string) {
	t.Helper()
	workspace, binary := os.Getenv("GOWORK"), filepath.Join(t.TempDir(), "manager")
	p.runIn(t, workspace, "go", "work", "use", string(p))
	defer p.runIn(t, workspace, "go", "work", "edit", "-dropuse="+string(p))
	p.runIn(t, workspace, "go", "build", "-race", "-ldflags=-s -w", "-o", binary, "./cmd")
	if andTest {
		output := string(p.runIn(t, workspace, "go", "test", "-race", "-vet=off", "./..."))
		require.Regexp(t, `ok\s+example.com/shop/internal/controller`, output)
		require.Regexp(t, `ok\s+example.com/shop/internal/webhook/v1`, output)
	}
	return binary
}
