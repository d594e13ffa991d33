// Command livecert looks after the certificates of webhooks from outside their
// pods. Run "livecert --help".
package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/livecert/livecert/cmd/livecert/internal/check"
	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/cmd/livecert/internal/rotation"
	"github.com/livecert/livecert/cmd/livecert/internal/setup"
)

func main() {
	os.Exit(command.Main(context.Background(), os.Args, os.Stdout, os.Stderr, subcommands()...))
}

func subcommands() []*cobra.Command {
	return []*cobra.Command{setup.Command(os.Stdin), check.Command(), rotation.Status(), rotation.Rotate()}
}
