package setup

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

var suite testcluster.Suite

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }

type output struct {
	code           int
	stdout, stderr string
}

func run(t testing.TB, stdin string, args ...string) output {
	t.Helper()
	var stdout, stderr strings.Builder
	code := command.Main(t.Context(), append([]string{"livecert", "setup"}, args...), &stdout, &stderr, Command(strings.NewReader(stdin)))
	return output{code, stdout.String(), stderr.String()}
}

// pipe gives manifests on standard input.
func pipe(t testing.TB, manifests, flags string) output {
	t.Helper()
	return run(t, manifests, strings.Fields("-f - "+flags)...)
}

func reportOf(t *testing.T, manifests, flags string) (r report) {
	t.Helper()
	out := pipe(t, manifests, "-o json "+flags)
	require.NoError(t, json.Unmarshal([]byte(out.stdout), &r), out.stderr)
	return r
}

func planOf(t *testing.T, manifests, flags string) *plan {
	t.Helper()
	r := reportOf(t, manifests, flags)
	require.Len(t, r.Servers, 1)
	return r.Servers[0]
}

func (o output) requireRefusal(t *testing.T, want string) {
	t.Helper()
	require.Contains(t, o.stderr, want)
	require.Equal(t, command.ExitUnknown, o.code)
	require.Empty(t, o.stdout)
}

// sample returns a file of testdata, with each old text replaced by the new one after it.
func sample(t *testing.T, name string, oldNew ...string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name + ".yaml")
	require.NoError(t, err)
	text := strings.ReplaceAll(string(data), "\r\n", "\n")
	for i := 0; i < len(oldNew); i += 2 {
		require.Contains(t, text, oldNew[i])
		text = strings.ReplaceAll(text, oldNew[i], oldNew[i+1])
	}
	return text
}

// required lists what must go.
func (p *plan) required() (what []string) {
	for _, r := range p.Remove {
		what = append(what, r.What)
	}
	return what
}
