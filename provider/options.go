package provider

import (
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"
)

// Options configures [New]. The zero value is ready to use.
type Options struct {
	// Logger gets each change, and each condition when it appears and when it
	// clears. If it is unset, the logger in Start's context is used, or else slog's default.
	// logr.Discard() counts as unset; for silence, wrap [log/slog.DiscardHandler].
	Logger logr.Logger
	// OnError, if set, gets every load and watch error, in order. It runs
	// outside every lock and cannot delay a reload. If it falls more than 1,024
	// errors behind, it misses the oldest.
	OnError func(error)
	// OnRead, if set, runs after every read, changed or not, with the error
	// that the read reported. The next read waits for it, so it must be quick
	// and must not call Reload.
	OnRead func(error)
	// WriteGrace is for sources that are written in steps, as files are. Content
	// may be half written if it newly fails to load, if a chain got shorter, or if
	// a CA or a CRL has gone. Such content is ignored until this long has passed.
	// Zero takes it at once.
	WriteGrace time.Duration
	// MaxRetry is for sources whose reads are costly, as when each one issues a
	// certificate. While there is something good to serve, the pause after a failed
	// read then doubles from 10 seconds up to this, and shortens again as the expiry
	// nears. Zero retries within 10 seconds.
	MaxRetry time.Duration
	// Clock decides what is in date and times the retries. Nil means real time.
	Clock clock.Clock
}

func (o Options) validate() error {
	if o.WriteGrace < 0 {
		return fmt.Errorf("provider: WriteGrace is negative (%s)", o.WriteGrace)
	}
	if o.MaxRetry < 0 {
		return fmt.Errorf("provider: MaxRetry is negative (%s)", o.MaxRetry)
	}
	return nil
}
