// Package docs_test keeps the manual true to the code.
package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	goBlock     = regexp.MustCompile("(?s)```go\n(.*?)```")
	diffBlock   = regexp.MustCompile("(?s)```diff\n(.*?)```")
	addedMark   = regexp.MustCompile(`(?m)^ *\+`)
	addedLine   = regexp.MustCompile(`(?m)^ *\+.*`)
	removedMark = regexp.MustCompile(`(?m)^ *-`)
	removedLine = regexp.MustCompile(`(?m)^ *-.*`)
	link        = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

// files returns the content of the project's files with that extension, by path.
func files(t *testing.T, extension string) map[string]string {
	t.Helper()
	found := map[string]string{}
	require.NoError(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != ".." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "testdata"):
			return filepath.SkipDir
		case filepath.Ext(path) != extension:
			return nil
		}
		data, err := os.ReadFile(path)
		found[path] = strings.ReplaceAll(string(data), "\r\n", "\n")
		return err
	}))
	return found
}

// normalized makes indentation and alignment irrelevant, but keeps whole lines,
// so that code in a comment does not match.
func normalized(code string) string {
	var out strings.Builder
	out.WriteString("\n")
	for line := range strings.Lines(code) {
		if fields := strings.Fields(line); len(fields) > 0 {
			out.WriteString(strings.Join(fields, " ") + "\n")
		}
	}
	return out.String()
}

// isCompiled returns a test for whether code is an excerpt of a Go file.
func isCompiled(t *testing.T) func(code string) bool {
	t.Helper()
	var sources []string
	for _, code := range files(t, ".go") {
		sources = append(sources, normalized(code))
	}
	return func(code string) bool {
		excerpt := normalized(code)
		return slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, excerpt) })
	}
}

func TestGoBlocksAreExcerptsOfCompiledCode(t *testing.T) {
	compiled := isCompiled(t)
	blocks := 0
	for path, page := range files(t, ".md") {
		for _, match := range goBlock.FindAllStringSubmatch(page, -1) {
			blocks++
			assert.True(t, compiled(match[1]), "%s shows code that is in no Go file:\n%s", path, match[1])
		}
	}
	require.Positive(t, blocks)
}

func TestBothSidesOfAMigrationAreCompiledCode(t *testing.T) {
	compiled := isCompiled(t)
	diffs := diffBlock.FindAllStringSubmatch(files(t, ".md")["../docs/migrate.md"], -1)
	require.NotEmpty(t, diffs)
	for _, diff := range diffs {
		before := removedMark.ReplaceAllString(addedLine.ReplaceAllString(diff[1], ""), "")
		after := addedMark.ReplaceAllString(removedLine.ReplaceAllString(diff[1], ""), "")
		assert.True(t, compiled(before), "the old side is in no Go file:\n%s", before)
		assert.True(t, compiled(after), "the new side is in no Go file:\n%s", after)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := files(t, ".md")
	require.NotEmpty(t, pages)
	for path, page := range pages {
		for _, match := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(page, ""), -1) {
			file, anchor, hasAnchor := strings.Cut(match[1], "#")
			target := path
			if file != "" {
				target = filepath.Join(filepath.Dir(path), file)
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, "%s links to %s", path, match[1]) && hasAnchor {
				assert.Contains(t, anchors(pages[target]), anchor, "%s links to %s", path, match[1])
			}
		}
	}
}

func anchors(page string) []string {
	var all []string
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}
