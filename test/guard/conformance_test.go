package guard_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// With no target to object, a Guard must behave as its source does.
func TestConformance(t *testing.T) {
	cluster := suite.Cluster(t)
	// Until Guard has read the target, it cannot know that there is none.
	isStarting := func(p provider.CertificateProvider) bool {
		return strings.Contains(fmt.Sprint(p.Ready(nil)), "has not been read yet")
	}
	conformance.Run(t, conformance.Harness{NoWatch: "the source's own tests break its watch", IsStarting: isStarting, New: func(t *testing.T, slots int) conformance.Subject {
		dir, pairs := t.TempDir(), make([]file.Pair, slots)
		for i := range pairs {
			path := filepath.Join(dir, fmt.Sprint(i))
			pairs[i] = file.Pair{Cert: path + ".crt", Key: path + ".key"}
		}
		return conformance.Subject{
			Write: func(slot int, pair conformance.Pair) error {
				return errors.Join(os.WriteFile(pairs[slot].Cert, pair.Cert, 0o600), os.WriteFile(pairs[slot].Key, pair.Key, 0o600))
			},
			Delete: func(slot int) error { return errors.Join(os.Remove(pairs[slot].Cert), os.Remove(pairs[slot].Key)) },
			Open: func(hooks conformance.Hooks) (provider.CertificateProvider, error) {
				source, err := file.New(file.Options{
					Pairs: pairs, WriteGrace: 10 * time.Millisecond,
					Logger: hooks.Logger, OnError: hooks.OnError, OnRead: func(error) { hooks.AfterRead() },
				})
				if err != nil {
					return nil, err
				}
				return cabundle.Guard(cluster.Config, source, cabundle.GuardOptions{
					Targets: []cabundle.Target{cabundle.ValidatingWebhook("absent").Optional()}, Logger: hooks.Logger,
				})
			},
		}
	}})
}
