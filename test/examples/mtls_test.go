package examples_test

import (
	"os/exec"
	"testing"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/test/internal/rig"
)

func TestMutualTLSPair(t *testing.T) {
	serverDir, clientDir := t.TempDir(), t.TempDir()
	identify := func(dir, role, name string, ca *testcerts.Cert) {
		writePair(t, dir, role, ca.Issue(testcerts.Spec{CommonName: name}))
	}
	trust := func(dir string, ca *testcerts.Cert) { writeFile(t, dir, "ca.crt", ca.CertPEM()) }
	first, second := testcerts.NewCA("first"), testcerts.NewCA("second")
	identify(serverDir, "server", "one", first)
	identify(clientDir, "client", "alice", first)
	trust(serverDir, first)
	trust(clientDir, first)

	serverPath, clientPath := build(t, "mtls/server"), build(t, "mtls/client")
	_, address := rig.Port(t)
	serverCmd := exec.Command(serverPath, "-addr", address)
	clientCmd := exec.Command(clientPath, "-url", "https://"+address, "-every", "50ms")
	serverCmd.Dir, clientCmd.Dir = serverDir, clientDir
	server, client := launch(t, serverCmd), launch(t, clientCmd)
	client.awaitNext(t, "one says: hello, alice")

	trust(serverDir, second)
	server.awaitNext(t, "TLS handshake error")
	identify(clientDir, "client", "bob", second)
	client.awaitNext(t, "one says: hello, bob")

	identify(serverDir, "server", "two", second)
	client.awaitNext(t, "unknown authority")
	trust(clientDir, second)
	client.awaitNext(t, "two says: hello, bob")
}
