// Package guard_test runs cabundle.Guard against a real API server.
package guard_test

import (
	"flag"
	"io"
	"log"
	"os"
	"testing"

	"github.com/livecert/livecert/internal/testing/testcluster"
)

var suite testcluster.Suite

func TestMain(m *testing.M) {
	// These tests mostly wait out Settle and Overlap, so more of them can run at
	// once than there are cores. The command line, parsed later, overrides this.
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	// net/http logs each refused handshake.
	log.SetOutput(io.Discard)
	os.Exit(suite.Run(m))
}
