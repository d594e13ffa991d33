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

// blocks returns the code blocks under a heading of the page.
func blocks(t *testing.T, heading string) (found []string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/kubebuilder.md")
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(section, -1) {
		found = append(found, match[1])
	}
	require.NotEmpty(t, found, heading)
	return found
}

// follow makes the changes that the page gives under a heading.
func (p project) follow(t *testing.T, heading string) {
	t.Helper()
	recipe := blocks(t, heading)
	p.edit(t, "cmd/main.go", `if os.Getenv\("ENABLE_WEBHOOKS"\) != "false" \{\n`, "${0}"+recipe[0])
	for _, path := range []string{
		"cmp", "path/filepath", "k8s.io/apimachinery/pkg/types",
		module, module + "/cabundle", module + "/rotator", module + "/provider/file", module + "/provider/secret",
	} {
		if strings.Contains(recipe[0], filepath.Base(path)+".") {
			p.edit(t, "cmd/main.go", `import \(\n`, "$0\""+path+"\"\n")
		}
	}
	if heading != files {
		p.edit(t, "cmd/main.go", `// nolint:gocyclo\n`, recipe[1]+"\n$0")
		p.edit(t, "config/default/manager_webhook_patch.yaml", `- op: add\n(  .*\n)*?.*webhook-certs\n(  .*\n)*`, "")
		p.edit(t, "config/rbac/role_binding.yaml", `\z`, blocks(t, "Changes under config")[0])
	}
	if heading == theRotator {
		p.edit(t, "config/default/kustomization.yaml", `(?s)- \.\./certmanager\n|\nreplacements:.*`, "")
	}

	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	p.run(t, "go mod edit", "-replace="+module+"="+root)
	p.run(t, "go mod tidy")
	// This is its make manifests, which would compile a controller-gen of its own.
	p.run(t, "controller-gen rbac:roleName=manager-role crd webhook paths=./... output:crd:artifacts:config=config/crd/bases")
}

// buildAndTest uses the workspace of hack/with-newest.sh, whose patch releases of
// the scaffold's dependencies are compiled already.
func (p project) buildAndTest(t *testing.T) (binary string) {
	t.Helper()
	workspace, binary := os.Getenv("GOWORK"), filepath.Join(t.TempDir(), "manager")
	p.runIn(t, workspace, "go", "work", "use", string(p))
	defer p.runIn(t, workspace, "go", "work", "edit", "-dropuse="+string(p))
	p.runIn(t, workspace, "go", "build", "-race", "-o", binary, "./cmd")
	output := string(p.runIn(t, workspace, "go", "test", "-race", "-vet=off", "./..."))
	require.Regexp(t, `ok\s+example.com/shop/internal/controller`, output)
	require.Regexp(t, `ok\s+example.com/shop/internal/webhook/v1`, output)
	return binary
}
