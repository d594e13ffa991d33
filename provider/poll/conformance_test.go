package poll_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/poll"
)

const (
	noWatch = "a poll has no watch to break"
	often   = 5 * time.Millisecond
)

func TestConformanceOfFiles(t *testing.T) {
	conformance.Run(t, conformance.Harness{NoWatch: noWatch, New: func(t *testing.T, slots int) conformance.Subject {
		pairs := make([]poll.Pair, slots)
		for i := range pairs {
			dir := t.TempDir()
			pairs[i] = poll.Pair{Cert: filepath.Join(dir, "tls.crt"), Key: filepath.Join(dir, "tls.key")}
		}
		return conformance.Subject{
			Write: func(slot int, pair conformance.Pair) error {
				return errors.Join(os.WriteFile(pairs[slot].Cert, pair.Cert, 0o600), os.WriteFile(pairs[slot].Key, pair.Key, 0o600))
			},
			Delete: func(slot int) error { return errors.Join(os.Remove(pairs[slot].Cert), os.Remove(pairs[slot].Key)) },
			Open: func(hooks conformance.Hooks) (provider.CertificateProvider, error) {
				defer hooks.AfterRead()
				return poll.NewFiles(poll.FileOptions{Pairs: pairs, Interval: often, WriteGrace: often, Logger: hooks.Logger, OnError: hooks.OnError})
			},
		}
	}})
}

func TestConformanceOfFetch(t *testing.T) {
	conformance.Run(t, conformance.Harness{NoWatch: noWatch, New: func(_ *testing.T, slots int) conformance.Subject {
		var mu sync.Mutex
		pairs := make([]provider.Pair, slots)
		put := func(slot int, pair conformance.Pair, err error) error {
			mu.Lock()
			defer mu.Unlock()
			pairs[slot] = provider.Pair{
				Cert: provider.Blob{Name: fmt.Sprint("chain ", slot), Data: pair.Cert, Err: err},
				Key:  provider.Blob{Name: fmt.Sprint("key ", slot), Data: pair.Key},
			}
			return nil
		}
		return conformance.Subject{
			Write:  func(slot int, pair conformance.Pair) error { return put(slot, pair, nil) },
			Delete: func(slot int) error { return put(slot, conformance.Pair{}, fs.ErrNotExist) },
			Open: func(hooks conformance.Hooks) (provider.CertificateProvider, error) {
				return poll.New(func(context.Context) (provider.Content, error) {
					defer hooks.AfterRead()
					mu.Lock()
					defer mu.Unlock()
					return provider.Content{Pairs: slices.Clone(pairs)}, nil
				}, poll.Options{Interval: often, Logger: hooks.Logger, OnError: hooks.OnError})
			},
		}
	}})
}
