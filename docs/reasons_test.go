package docs_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// constants returns the expression of each constant of type Reason in a file.
func constants(t *testing.T, path string) map[string]ast.Expr {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
	require.NoError(t, err)
	found := map[string]ast.Expr{}
	ast.Inspect(file, func(node ast.Node) bool {
		if spec, ok := node.(*ast.ValueSpec); ok {
			if kind, ok := spec.Type.(*ast.Ident); ok && kind.Name == "Reason" {
				found[spec.Names[0].Name] = spec.Values[0]
			}
		}
		return true
	})
	require.NotEmpty(t, found)
	return found
}

func TestTroubleshootingHasEveryReason(t *testing.T) {
	var declared []string
	for name, value := range constants(t, "../provider/reason.go") {
		require.IsType(t, &ast.BasicLit{}, value, name)
		reason, err := strconv.Unquote(value.(*ast.BasicLit).Value)
		require.NoError(t, err)
		assert.Equal(t, "Reason"+reason, name)
		declared = append(declared, reason)
	}

	page, _, _ := strings.Cut(files(t, ".md")["../docs/troubleshooting.md"], "## With no condition")
	var explained []string
	for _, row := range regexp.MustCompile("(?m)^\\| (`[^|]*`) \\|").FindAllStringSubmatch(page, -1) {
		explained = append(explained, strings.Split(strings.ReplaceAll(row[1], "`", ""), ", ")...)
	}
	assert.ElementsMatch(t, declared, explained)
}
