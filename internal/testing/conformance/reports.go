package conformance

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
)

// Reports records what a provider tells its logger and its error hook. The
// zero value is ready to use.
type Reports struct {
	mu    sync.Mutex
	lines []string
	errs  []error
}

// Logger returns a logger that records every line, however verbose.
func (r *Reports) Logger() logr.Logger {
	return funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lines = append(r.lines, line)
	}, funcr.Options{Verbosity: 10})
}

// OnError records err.
func (r *Reports) OnError(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errs = append(r.errs, err)
}

// Lines returns the log lines that contain text.
func (r *Reports) Lines(text string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.lines), func(line string) bool { return !strings.Contains(line, text) })
}

// Errors returns what the hook has got, in order.
func (r *Reports) Errors() []error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.errs)
}

// HookGot says whether the hook has got an error that wraps target.
func (r *Reports) HookGot(target error) bool {
	return slices.ContainsFunc(r.Errors(), func(err error) bool { return errors.Is(err, target) })
}

// AssertNoKey fails if a log line or an error holds any full line of keyPEM.
func (r *Reports) AssertNoKey(t *testing.T, keyPEM []byte, more ...error) {
	t.Helper()
	text := strings.Join(r.Lines(""), "\n")
	if err := errors.Join(append(r.Errors(), more...)...); err != nil {
		text += err.Error()
	}
	const fullLine = 64
	for _, line := range bytes.Fields(keyPEM) {
		if len(line) == fullLine && strings.Contains(text, string(line)) {
			assert.Fail(t, "a log line or an error holds key bytes")
			return
		}
	}
}
