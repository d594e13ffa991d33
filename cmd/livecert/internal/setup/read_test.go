package setup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
)

func TestManifestsAsPeopleHaveThem(t *testing.T) {
	clean := sample(t, "scaffold")
	want := pipe(t, clean, "--mode rotator")
	require.Equal(t, command.ExitOK, want.code, want.stderr)

	var objects []string
	for document := range strings.SplitSeq(clean, "---\n") {
		object, err := yaml.ToJSON([]byte(document))
		require.NoError(t, err)
		objects = append(objects, string(object))
	}
	items := "[" + strings.Join(objects, ",") + "]"
	list := `{"apiVersion":"v1","kind":"List","items":` + items + "}"
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	require.NoError(t, err)

	for name, form := range map[string]string{
		"a List in JSON":             list,
		"a List in YAML":             "apiVersion: v1\nkind: List\nitems:\n- " + strings.Join(objects, "\n- "),
		"a List with a mark":         "\ufeff" + list,
		"a line that fills a buffer": list + strings.Repeat(" ", 4096-len(list)%4096),
		"an array":                   items,
		"a stream of JSON":           strings.Join(objects, "\n"),
		"JSON documents":             strings.Join(objects, "\n---\n"),
		"empty documents":            "---\n---\nnull\n---\n\n# none\n---\n" + clean + "---\n",
		"comments":                   strings.ReplaceAll(clean, "---\n", "--- # next\n# Source: x\n"),
		"document ends":              strings.ReplaceAll(clean, "---\n", "...\n---\n"),
		"CRLF":                       crlf,
		"a byte-order mark":          "\ufeff" + clean,
		"joined files with marks":    strings.ReplaceAll(clean, "---\n", "---\n\ufeff"),
		"PowerShell's UTF-16":        utf16,
		"Helm's words in front":      "Pulled: registry.example.com/shop:1\nDigest: sha256:00\n---\n" + clean,
		"everything twice":           clean + "---\n" + clean,
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, want, pipe(t, form, "--mode rotator")) })
	}

	t.Run("no namespace", func(t *testing.T) {
		bare := sample(t, "scaffold", "  namespace: shop-system\n", "", ", namespace: shop-system", "")
		require.Equal(t, want, pipe(t, bare, "--mode rotator -n shop-system"))
		pipe(t, bare, "--mode rotator").requireRefusal(t, "pass one with -n")
		pipe(t, sample(t, "chart"), "--mode rotator").requireRefusal(t, "pass -n shop")
		pipe(t, sample(t, "chart"), "--mode rotator -n other").requireRefusal(t, "calls Service shop/hooks")
	})

	t.Run("files and directories", func(t *testing.T) {
		dir := t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(dir, "templates"), 0o700))
		run(t, "", "--mode=rotator", "-f", dir).requireRefusal(t, "directories below it are not read")

		first, second := filepath.Join(dir, "a.json"), filepath.Join(dir, "b.yml")
		require.NoError(t, os.WriteFile(first, []byte(objects[0]), 0o600))
		require.NoError(t, os.WriteFile(second, []byte(strings.Join(objects[1:], "\n---\n")), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "README.md"), []byte("Words."), 0o600))
		require.Equal(t, want, run(t, "", "--mode=rotator", "-f", first, "-f", second))
		require.Equal(t, want, run(t, "", "--mode=rotator", "-f", dir))

		require.NoError(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte("resources: [a.json]"), 0o600))
		run(t, "", "--mode=rotator", "-f", dir).requireRefusal(t, "kustomize build")
		require.NoError(t, os.WriteFile(filepath.Join(dir, "Chart.yaml"), []byte("name: shop"), 0o600))
		run(t, "", "--mode=rotator", "-f", dir).requireRefusal(t, "helm template")
		packaged := filepath.Join(dir, "shop-1.0.0.tgz")
		require.NoError(t, os.WriteFile(packaged, []byte("\x1f\x8b\x08\x00"), 0o600))
		run(t, "", "--mode=rotator", "-f", packaged).requireRefusal(t, "helm template")
	})
}

func TestAnUnrenderedTemplateIsCalledOne(t *testing.T) {
	for _, oldNew := range [][]string{
		{"name: server\nspec", "name: {{ .Release.Name }}\nspec"},
		{"# Source: shop/templates/service.yaml", "{{- if .Values.enabled }}"},
		{"# Source: shop/templates/disabled.yaml", `{{- include "shop.service" . }}`},
		{"name: hooks, namespace: shop", `name: hooks, namespace: "{{ .Release.Namespace }}"`},
		{"serviceAccountName: server", "serviceAccountName: ${ACCOUNT}"},
	} {
		pipe(t, sample(t, "chart", oldNew...), "--mode rotator -n shop").requireRefusal(t, "template that has not been rendered")
	}
}

func TestBadInputIsRefusedWithItsCause(t *testing.T) {
	for input, want := range map[string]string{
		"":                                    "no Kubernetes object",
		"Error: no such chart: shop":          "standard input: document 1: ",
		"just words":                          "plain text",
		"apiVersion: v1\nkind: Pod\n---\n\ta": "document 2",
		"metadata: {name: a}":                 "lacks apiVersion or kind",
		"apiVersion: v1\nkind: Pod":           "kubebuilder create webhook",
		"apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization":                      "kustomize build",
		sample(t, "chart", "service: {name: hooks, namespace: shop}\n---", "{}: 1\n---"):        "document 6",
		sample(t, "chart", "      service: {name: hooks, namespace: shop}\n", ""):               "a URL or nothing",
		sample(t, "scaffold", "strategy: Webhook", "strategy: webhook"):                         "strategy is not Webhook",
		sample(t, "chart", "containerPort: 8443", "containerPort: many"):                        `StatefulSet "server": spec.template.spec cannot be read`,
		sample(t, "chart", "selector: {app: shop}", "selector: {app: other}"):                   "no Deployment, StatefulSet or DaemonSet",
		sample(t, "chart", "name: v1.stock.example.com", "generateName: v1.stock.example.com-"): "its name is missing",
	} {
		pipe(t, input, "--mode rotator -n shop").requireRefusal(t, want)
	}
}

func TestWrongUsage(t *testing.T) {
	for args, want := range map[string]string{
		"-f -":                  "--mode must be",
		"--mode rotate -f -":    "--mode must be",
		"--mode guard":          "-f FILE",
		"--mode guard a.yaml":   "name each file with -f",
		"--mode guard -f /none": "/none",

		"--mode guard -f - -o go":                  "unknown output format",
		"--mode guard -f - --rbac json":            "--rbac must be",
		"--mode guard -f - --rbac markers -o yaml": "does not go with",
	} {
		run(t, "", strings.Fields(args)...).requireRefusal(t, want)
	}
	pipe(t, gate("", ""), "--mode guard -n Bank").requireRefusal(t, "Kubernetes would refuse")
	pipe(t, gate("", ""), asGuard+" --secret bank/tls").requireRefusal(t, "Kubernetes would refuse")
}
