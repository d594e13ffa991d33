package testcluster

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// A Suite shares one control plane among the tests of a package, and starts it
// when the first of them asks:
//
//	var suite testcluster.Suite
//
//	func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }
//
//	func TestSomething(t *testing.T) {
//		cluster := suite.Cluster(t)
//	}
//
// Tests that stop the API server must not be parallel.
type Suite struct {
	// Flags are as for [Start].
	Flags []string

	once    sync.Once
	cluster *Cluster
	err     error
}

// Run runs the tests, stops the control plane, and returns the exit code.
func (s *Suite) Run(m *testing.M) int {
	// Without a logger, controller-runtime prints a stack trace after a while.
	ctrllog.SetLogger(logr.Discard())
	code := m.Run()
	if errors.Is(s.err, ErrNoAssets) && code == 0 {
		fmt.Fprintln(os.Stderr, "SKIPPED the tests that need a real API server:", s.err)
	}
	if s.cluster != nil {
		if err := s.cluster.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, "stop the control plane:", err)
			return max(code, 1)
		}
	}
	return code
}

// Cluster returns the control plane. Without binaries it skips the test, or
// fails it if CI is true. With -short it always skips.
func (s *Suite) Cluster(t testing.TB) *Cluster {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the tests that need an API server")
	}
	s.once.Do(func() { s.cluster, s.err = Start(s.Flags...) })
	switch {
	case errors.Is(s.err, ErrNoAssets) && os.Getenv("CI") != "true":
		t.Skip(s.err)
	case s.err != nil:
		t.Fatal(s.err)
	}
	return s.cluster
}
