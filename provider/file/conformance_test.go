package file_test

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/provider/internal/fswatch/fswatchtest"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Harness{New: func(t *testing.T, slots int) conformance.Subject {
		var notifier fswatchtest.Notifier
		pairs := make([]file.Pair, slots)
		for i := range pairs {
			pairs[i] = pairIn(t.TempDir())
		}
		after := func(fault func()) func(func()) {
			return func(unseen func()) {
				notifier.Mute(true)
				defer notifier.Mute(false)
				unseen()
				fault()
			}
		}
		return conformance.Subject{
			Write: func(slot int, pair conformance.Pair) error {
				return errors.Join(os.WriteFile(pairs[slot].Cert, pair.Cert, 0o600), os.WriteFile(pairs[slot].Key, pair.Key, 0o600))
			},
			Delete: func(slot int) error { return errors.Join(os.Remove(pairs[slot].Cert), os.Remove(pairs[slot].Key)) },
			Open: func(hooks conformance.Hooks) (provider.CertificateProvider, error) {
				return file.NewWithBackend(file.Options{
					Pairs: pairs, PollInterval: off, WriteGrace: 10 * time.Millisecond,
					Logger: hooks.Logger, OnError: hooks.OnError, OnRead: func(error) { hooks.AfterRead() },
				}, notifier.Open)
			},
			Overflow:   after(notifier.Overflow),
			CloseWatch: after(notifier.CloseEvents),
		}
	}})
}
