package certwatcher_test

import (
	"crypto/tls"
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	upstream "sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/provider"
)

func TestMethodsAndFieldsMatchUpstream(t *testing.T) {
	ours, theirs := reflect.TypeFor[*certwatcher.CertWatcher](), reflect.TypeFor[*upstream.CertWatcher]()
	// Both packages have one name, so equal signatures print alike.
	require.Equal(t, reflect.TypeOf(upstream.New).String(), reflect.TypeOf(certwatcher.New).String())
	require.Positive(t, theirs.NumMethod())
	for i := range theirs.NumMethod() {
		want := theirs.Method(i)
		got, ok := ours.MethodByName(want.Name)
		require.True(t, ok, want.Name)
		assert.Equal(t, want.Type.String(), got.Type.String(), want.Name)
	}
	for _, want := range reflect.VisibleFields(theirs.Elem()) {
		if want.IsExported() {
			got, ok := ours.Elem().FieldByName(want.Name)
			require.True(t, ok, want.Name)
			assert.Equal(t, want.Type, got.Type)
		}
	}
}

// Reflection cannot list what a package declares, so this reads the source.
func TestPackagesDeclareAllThatUpstreamExports(t *testing.T) {
	for _, name := range []string{"certwatcher", "certwatcher/metrics"} {
		want := exportedNames(t, "sigs.k8s.io/controller-runtime/pkg/"+name)
		require.NotEmpty(t, want)
		assert.Subset(t, exportedNames(t, "github.com/livecert/livecert/"+name), want)
	}
}

func exportedNames(t *testing.T, importPath string) (names []string) {
	t.Helper()
	paths, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}`, importPath).Output()
	require.NoError(t, err)
	for path := range strings.SplitSeq(strings.TrimSpace(string(paths)), "\n") {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		ast.FileExports(file)
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				if node.Recv == nil {
					names = append(names, node.Name.Name)
				}
			case *ast.TypeSpec:
				names = append(names, node.Name.Name)
			case *ast.ValueSpec:
				for _, name := range node.Names {
					names = append(names, name.Name)
				}
			default:
				return true
			}
			return false
		})
	}
	return names
}

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Harness{
		OnePair: true, NoHooks: true, NoWatch: "New takes no backend, so the watch's faults are tested in provider/file",
		New: func(t *testing.T, _ int) conformance.Subject {
			dir := t.TempDir()
			cert, key := filepath.Join(dir, testfs.CertName), filepath.Join(dir, testfs.KeyName)
			return conformance.Subject{
				Write: func(_ int, pair conformance.Pair) error {
					return errors.Join(os.WriteFile(cert, pair.Cert, 0o600), os.WriteFile(key, pair.Key, 0o600))
				},
				Delete: func(int) error { return errors.Join(os.Remove(cert), os.Remove(key)) },
				Open: func(hooks conformance.Hooks) (provider.CertificateProvider, error) {
					defer hooks.AfterRead()
					watcher, err := certwatcher.New(cert, key)
					if err != nil {
						return nil, err
					}
					return watcher.WithWatchInterval(pollOff), nil
				},
			}
		},
	})
}

func TestNewFails(t *testing.T) {
	m := newMount(t)
	for _, paths := range [][2]string{{"", ""}, {m.certPath, ""}, {"", m.keyPath}} {
		_, err := certwatcher.New(paths[0], paths[1])
		require.ErrorContains(t, err, "must both be set")
	}
	_, err := certwatcher.New(m.certPath, m.keyPath+".missing")
	require.True(t, os.IsNotExist(err), "callers of upstream may test the error this way: %v", err)
}

func TestWatchIntervalSetsThePoll(t *testing.T) {
	m := newMount(t)
	conformance.Start(t, m)
	before := readCounts()
	m.WithWatchInterval(time.Millisecond)
	// The default would make six reads at most.
	require.Eventually(t, func() bool { return readCounts().reads > before.reads+20 }, patience, tick)
}

func TestWatchReturnsWithStart(t *testing.T) {
	m := newMount(t)
	returned := make(chan struct{})
	go func() { m.Watch(); close(returned) }()
	stop := conformance.Start(t, m)
	m.renew()
	select {
	case <-returned:
		t.Fatal("Watch returned while the watcher was running")
	default:
	}
	stop()
	receive(t, returned)
}

func TestHoldingTheMutexBlocksNothing(t *testing.T) {
	m := newMount(t)
	conformance.Start(t, m)
	m.Lock()
	defer m.Unlock()
	want := m.renew()
	hello := &tls.ClientHelloInfo{ServerName: "localhost"}
	got, err := m.GetCertificate(hello)
	require.NoError(t, err)
	assert.True(t, want.X509.Equal(got.Leaf))
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = m.GetCertificate(hello) }))
}

func TestUnstartedWatcherIsCollected(t *testing.T) {
	others := goleak.IgnoreCurrent()
	m := newMount(t)
	m.RegisterCallback(func(tls.Certificate) { _ = m.Snapshot() })
	name := m.certPath
	require.NotEmpty(t, scrape(t, name))
	runtime.KeepAlive(m)

	for deadline := time.Now().Add(patience); len(scrape(t, name)) > 0 || goleak.Find(others) != nil; runtime.GC() {
		require.True(t, time.Now().Before(deadline), "goroutines: %v", goleak.Find(others))
	}
}
