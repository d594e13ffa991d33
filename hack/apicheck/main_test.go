package main

import (
	"maps"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

const (
	snapshot = `type Snapshot struct{ CAs []string; Secret int }
func (*Snapshot) Changed() <-chan struct{} { return nil }
`
	rest = `type Provider interface{ Snapshot() *Snapshot }
func Chain(children ...Provider) Provider { return nil }
func Unlisted() {}
`
)

type tree map[string]string

func (files tree) write(t *testing.T) string {
	t.Helper()
	all := tree{
		"go.mod":      "module example.test/m\ngo 1.25\n",
		"README.md":   "Unlisted is only prose. Call `p.Chain` on a `Provider`.",
		"docs/use.md": "```go\nuse(s.CAs, s.Changed())\n```",
		"p/p.go":      "package p\n" + snapshot + rest,
	}
	maps.Copy(all, files)
	content := fstest.MapFS{}
	for path, text := range all {
		content[path] = &fstest.MapFile{Data: []byte(text)}
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, content))
	return dir
}

func edited(from, to string) tree {
	return tree{"p/p.go": "package p\n" + strings.Replace(snapshot+rest, from, to, 1)}
}

func moved(from, to string) tree {
	return tree{
		"p/p.go":          "package p\nimport \"example.test/m/internal/e\"\ntype Snapshot = e.Snapshot\n" + rest,
		"internal/e/e.go": "package e\n" + strings.Replace(snapshot, from, to, 1),
	}
}

func (files tree) withChangelog(text string) tree {
	files["CHANGELOG.md"] = "# Changelog\n\n" + text + "\n"
	return files
}

func TestCheck(t *testing.T) {
	const oldStep = "- `p.Chain` is stricter. Upgrade: pass no nil."
	released := tree{}.withChangelog(oldStep).write(t)
	noChain := func() tree { return edited("func Chain", "func Join") }
	for name, test := range map[string]struct {
		current tree
		want    string
	}{
		"an addition":                      {edited("Secret int", "Secret, More int"), ""},
		"a parameter's name":               {edited("children", "providers"), ""},
		"a function that was not shown":    {edited("func Unlisted() {}", ""), ""},
		"a field that was not shown":       {edited("Secret int", "Secret bool"), ""},
		"a type behind an alias":           {moved("", ""), ""},
		"a field lost behind an alias":     {moved("CAs", "Roots"), "p.Snapshot.CAs: removed"},
		"a method changed behind an alias": {moved("<-chan struct{}", "chan int"), "p.Snapshot.Changed: was"},
		"a signature":                      {edited("...Provider", "[]Provider"), "p.Chain: was"},
		"a method added to an interface":   {edited("*Snapshot }", "*Snapshot; Close() }"), "p.Provider: was"},
		"a removal":                        {noChain(), "p.Chain: removed"},
		"with a step":                      {noChain().withChangelog("- `p.Chain` is gone.\n  Upgrade: call `p.Join`."), ""},
		"with a step under a heading":      {moved("CAs", "Roots").withChangelog("## Upgrading\n\n- Write `Roots` for `Snapshot.CAs`."), ""},
		"with a mention but no step":       {noChain().withChangelog("- `p.Chain` is gone.\n- Upgrade `p.Other`."), "p.Chain: removed"},
		"with the step of an old release":  {noChain().withChangelog(oldStep), "p.Chain: removed"},
	} {
		t.Run(name, func(t *testing.T) {
			breaks, err := check(released, test.current.write(t))
			require.NoError(t, err)
			if test.want == "" {
				require.Empty(t, breaks)
				return
			}
			require.Len(t, breaks, 1)
			require.Contains(t, breaks[0], test.want)
		})
	}
}
