package check

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
)

func TestWrongUsage(t *testing.T) {
	for args, want := range map[string]string{
		"":                         "no command",
		"repair":                   `unknown command "repair"`,
		"check --insecure":         "unknown flag",
		"check -o wide":            "unknown output format",
		"check --timeout 0":        "must be positive",
		"check --key tls.key":      "needs --cert",
		"check --cert=":            "needs --cert",
		"check --cert a --ca=":     "must not be empty",
		"check --cert a crd/b":     "neither objects",
		"check secret/a":           "is not KIND",
		"check crd/a b":            "is not KIND",
		"check --cert a -n b":      "nor -n",
		"check crd/":               "is not KIND",
		"check --kubeconfig=/none": "/none",
		"check":                    "no cluster is configured",
	} {
		out := runAs(t, strings.Fields("livecert "+args)...)
		require.Equal(t, command.ExitUnknown, out.code, args)
		require.Contains(t, out.stderr, want)
		require.Empty(t, out.stdout)
	}
}

func TestHelpNamesTheProgramAsItWasCalled(t *testing.T) {
	for program, want := range map[string]string{"/bin/livecert": "  livecert check", "/bin/kubectl-livecert": "  kubectl livecert check"} {
		out := runAs(t, program, "check", "--help")
		require.Equal(t, command.ExitOK, out.code)
		require.Contains(t, out.stdout, want)
		requireFits(t, out.stdout)
	}
}

func TestWordsAfterAKindAreNames(t *testing.T) {
	for args, want := range map[string]string{
		"crd a b":                 "[customresourcedefinition/a customresourcedefinition/b]",
		"crd apiservice":          "[customresourcedefinition apiservice]",
		"crd apiservices v1.apps": "[customresourcedefinition apiservice/v1.apps]",
		"crd a apiservice/b crd":  "[apiservice/b customresourcedefinition]",
	} {
		selections, err := parseSelections(strings.Fields(args))
		require.NoError(t, err)
		require.Equal(t, want, fmt.Sprint(selections), args)
	}
}

func TestFlagsMayPrecedeTheCommand(t *testing.T) {
	out := runAs(t, "livecert", "-o", "json", "--cert", "check", "check")
	require.Contains(t, out.stdout, `"object": "check"`)
	require.Contains(t, runAs(t, "livecert", "--direct", "check").stderr, "no cluster is configured")
}

func TestALongNameMovesNoColumn(t *testing.T) {
	long := "validatingwebhookconfiguration/gatekeeper-validating-webhook-configuration"
	lines := strings.Split(tableOf(newReport([]result{{Object: "crd/short"}, {Object: long}})), "\n")
	column := strings.Index(lines[0], "OBJECT")
	require.Equal(t, "crd/short", lines[1][column:])
	require.Equal(t, long, lines[2][column:])
}

func tableOf(r report) string {
	page := command.NewPage(io.Discard)
	r.WriteTable(page)
	return page.String()
}
