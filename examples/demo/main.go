// Command demo runs a webhook server on loopback and sends it admission reviews,
// while its certificate is renewed as the kubelet would, and once corrupted. It
// exits with status 1 if a review fails or a renewal is not served.
package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"github.com/go-logr/logr"
	logf "sigs.k8s.io/controller-runtime/pkg/log"
)

func main() {
	// The demo prints the same news in a shorter form.
	logf.SetLogger(logr.FromSlogHandler(slog.DiscardHandler))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	status := run(ctx, os.Stdout, settings{pace: 300 * time.Millisecond})
	stop()
	os.Exit(status)
}

// run returns the exit status.
func run(ctx context.Context, out io.Writer, s settings) int {
	if err := play(ctx, out, s); err != nil {
		_, _ = fmt.Fprintln(out, "FAILED:", err)
		return 1
	}
	return 0
}
