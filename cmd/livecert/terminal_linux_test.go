package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func ioctl(t *testing.T, file *os.File, request uintptr, argument unsafe.Pointer) {
	t.Helper()
	_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, file.Fd(), request, uintptr(argument))
	require.Zero(t, errno)
}

// longestLineOn runs the command on a new pseudo-terminal of that width.
func longestLineOn(t *testing.T, width uint16, args ...string) int {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Skip("no pseudo-terminal:", err)
	}
	defer func() { _ = screen.Close() }()
	var locked, number uint32
	ioctl(t, screen, syscall.TIOCSPTLCK, unsafe.Pointer(&locked))
	ioctl(t, screen, syscall.TIOCGPTN, unsafe.Pointer(&number))
	ioctl(t, screen, syscall.TIOCSWINSZ, unsafe.Pointer(&[4]uint16{24, width}))
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)

	command.Main(t.Context(), args, terminal, terminal, subcommands()...)
	require.NoError(t, terminal.Close())
	shown, _ := io.ReadAll(screen) // A closed terminal ends with an error.
	longest := 0
	for line := range strings.Lines(string(shown)) {
		longest = max(longest, len(strings.TrimRight(line, "\r\n")))
	}
	return longest
}

func TestTablesUseTheTerminalsWidth(t *testing.T) {
	t.Chdir(t.TempDir())
	leaf := testcerts.NewCA("one-ca").Leaf("hooks.shop.svc")
	require.NoError(t, os.WriteFile("tls.pem", append(leaf.CertPEM(), leaf.KeyPEM()...), 0o600))
	require.NoError(t, os.WriteFile("ca.pem", testcerts.NewCA("another-ca").CertPEM(), 0o600))
	args := strings.Fields("livecert check --cert tls.pem --ca ca.pem")

	require.InDelta(t, 55, longestLineOn(t, 60, args...), 5)
	require.Greater(t, longestLineOn(t, 200, args...), command.Width)
}
