package kubebuilder_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var codeBlock = regexp.MustCompile("(?s)```(\\w+)\n(.*?)```")

// A program is the path of the livecert command.
type program string

func buildCommand(t *testing.T) program {
	t.Helper()
	dir := t.TempDir()
	project(".").runIn(t, os.Getenv("GOWORK"), "go", "build", "-race", "-ldflags=-s -w", "-o", dir, module+"/cmd/livecert")
	return program(filepath.Join(dir, "livecert"))
}

func (p program) run(t *testing.T, stdin, args string, more ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), string(p), append(strings.Fields(args), more...)...)
	cmd.Stdin = strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s:\n%s", cmd, output)
	t.Logf("livecert %s:\n%s", args, output)
	return string(output)
}

func page(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/kubebuilder.md")
	require.NoError(t, err)
	return string(text)
}

func (p project) followFilesRecipe(t *testing.T) {
	t.Helper()
	_, section, _ := strings.Cut(page(t), "\n## Files\n")
	imports := fmt.Sprintf("%q\n%q\n%q\n%q\n", "cmp", "path/filepath", module, module+"/provider/file")
	p.pasteGo(t, imports, codeBlock.FindStringSubmatch(section)[2])
}

// followSetup pastes the blocks of setup's output, and makes the page's edit for each
// thing that the output says to remove.
func (p project) followSetup(t *testing.T, output string) {
	t.Helper()
	blocks := codeBlock.FindAllStringSubmatch(output, -1)
	p.pasteGo(t, blocks[0][2], blocks[1][2])
	for _, block := range blocks[2:] {
		if block[1] == "go" {
			p.edit(t, "cmd/main.go", `\nvar \(\n`, "\n"+block[2]+"$0")
		} else {
			p.edit(t, "config/rbac/role_binding.yaml", `\z`, block[2])
		}
	}

	const patch, kustomization = "config/default/manager_webhook_patch.yaml", "config/default/kustomization.yaml"
	prose := strings.Join(strings.Fields(output), " ")
	for _, edit := range []struct{ removed, file, pattern string }{
		{"the volume", patch, `- op: add\n(  .*\n)*?.*(webhook-certs|--webhook-cert-path).*\n(  .*\n)*`},
		{"the annotation", kustomization, `(?m)^ *- source:.*\n +kind: Certificate\n( +(group|version):.*\n)* +name: serving-cert.*\n(  [^-].*\n|#.*\n)*`},
		{"Certificate", kustomization, `(?s)- \.\./certmanager\n|\nreplacements:.*`},
	} {
		require.Contains(t, page(t), "| "+edit.removed+" | From `"+filepath.Base(edit.file)+"`")
		if strings.Contains(prose, "- Remove "+edit.removed) {
			p.edit(t, edit.file, edit.pattern, "")
		}
	}
}
