// Package logging picks the logger to use when the user gave none.
package logging

import (
	"log/slog"

	"github.com/go-logr/logr"
)

// Default returns log, or slog's default logger if log is unset: a failure
// must not be silent for want of an option.
func Default(log logr.Logger) logr.Logger {
	if log.IsZero() {
		return logr.FromSlogHandler(slog.Default().Handler())
	}
	return log
}
