package docs_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func block(t *testing.T, path, language string) string {
	t.Helper()
	match := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(files(t, ".md")[path])
	require.NotNil(t, match, "%s has no %s block", path, language)
	return match[1]
}

// A test of the example operator runs it with the rules of that manifest.
func TestGuardsPageShowsTheRulesOfTheExample(t *testing.T) {
	manifest, err := os.ReadFile("../examples/operator/deploy/cert-manager.yaml")
	require.NoError(t, err)
	comment := regexp.MustCompile(` #.*`)
	var rules string
	for _, match := range regexp.MustCompile(`(?s)\nrules:\n(.*?)---`).FindAllStringSubmatch(string(manifest), -1) {
		rules += strings.ReplaceAll(match[1], "example-operator", "shop-hooks")
	}
	assert.Equal(t, normalized(comment.ReplaceAllString(rules, "")), normalized(comment.ReplaceAllString(block(t, "../docs/guard.md", "yaml"), "")))
}

// The test in real pods deploys that manifest.
func TestREADMEShowsTheDeploymentOfTheExample(t *testing.T) {
	manifest, err := os.ReadFile("../examples/operator/deploy/operator.yaml")
	require.NoError(t, err)
	withoutComments := regexp.MustCompile(` #.*`).ReplaceAllString(string(manifest), "")
	assert.Contains(t, normalized(withoutComments), normalized(block(t, "../README.md", "yaml")))
}
