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

func withoutComments(yaml string) string {
	return normalized(regexp.MustCompile(` #.*`).ReplaceAllString(yaml, ""))
}

// A test of the example operator runs it with the rules of that manifest.
func TestGuardsPageShowsTheRulesOfTheExample(t *testing.T) {
	manifest, err := os.ReadFile("../examples/operator/deploy/cert-manager.yaml")
	require.NoError(t, err)
	var rules string
	for _, match := range regexp.MustCompile(`(?s)\nrules:\n(.*?)---`).FindAllStringSubmatch(string(manifest), -1) {
		rules += strings.ReplaceAll(match[1], "example-operator", "shop-hooks")
	}
	assert.Equal(t, withoutComments(rules), withoutComments(block(t, "../docs/guard.md", "yaml")))
}

// The test in real pods deploys that manifest.
func TestREADMEShowsTheDeploymentOfTheExample(t *testing.T) {
	manifest, err := os.ReadFile("../examples/operator/deploy/operator.yaml")
	require.NoError(t, err)
	assert.Contains(t, withoutComments(string(manifest)), withoutComments(block(t, "../README.md", "yaml")))
}
