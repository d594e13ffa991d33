package provider_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func TestLog(t *testing.T) {
	bubble(t, "has each load error once, while the hook and the count have all", func(t *testing.T) {
		m := newMemory("m", newLeaf())
		p, reports := reloader(t, m, provider.Options{})
		settled(t, p)
		for _, cause := range []string{"sealed", "throttled", "sealed"} {
			m.fail(errors.New(cause))
			advance(time.Minute)
		}
		assert.Len(t, reports.Lines("sealed"), 1)
		assert.Empty(t, reports.Lines("throttled"), "its reason and subject are the same")
		assert.Greater(t, len(reports.Errors()), 10)
		assert.Len(t, reports.Errors(), int(p.Snapshot().Counts.LoadErrors))

		m.fail(nil)
		synctest.Wait()
		assert.Len(t, reports.Lines("up to date again"), 1)
		m.fail(errors.New("sealed"))
		synctest.Wait()
		assert.Len(t, reports.Lines("sealed"), 2, "a cause is news again after a recovery")
	})

	bubble(t, "has each watch error once", func(t *testing.T) {
		m := newMemory("m", newLeaf())
		p, reports := reloader(t, m, provider.Options{})
		settled(t, p)
		n := m.swapNotifier(nil)
		for range 5 {
			n.Failed(errors.New("denied"))
		}
		n.Watching()
		n.Watching()
		synctest.Wait()
		assert.Len(t, reports.Lines("denied"), 1)
		assert.Len(t, reports.Lines("changes again"), 1)
		assert.Len(t, reports.Errors(), 5)
		assert.Equal(t, provider.Counts{Reloads: 1, OtherWatchErrors: 5}, p.Snapshot().Counts)
	})

	bubble(t, "has each change, and nothing for the same content", func(t *testing.T) {
		cert, a, b := newLeaf(), testcerts.NewCA("a"), testcerts.NewCA("b")
		m := newMemory("m", cert).setCAs(a, b)
		p, reports := reloader(t, m, provider.Options{})
		settled(t, p)
		assert.Len(t, reports.Lines(cert.X509.SerialNumber.Text(16)), 1)
		assert.Len(t, reports.Lines("Updated CA certificates"), 1)

		before, lines := p.Snapshot(), reports.Lines("")
		require.NoError(t, m.write(0, conformance.Pair{Cert: append(cert.CertPEM(), '\n'), Key: cert.KeyPEM()}))
		m.setCAs(b, a)
		synctest.Wait()
		assert.Greater(t, m.loadCount(), 1)
		assert.Same(t, before, p.Snapshot())
		assert.Equal(t, lines, reports.Lines(""))
	})

	bubble(t, "falls back to the logger in the context", func(t *testing.T) {
		var reports conformance.Reports
		p, err := provider.New(newMemory("m", newLeaf()), provider.Options{})
		require.NoError(t, err)
		go func() { assert.NoError(t, p.Start(logr.NewContext(t.Context(), reports.Logger()))) }()
		synctest.Wait()
		assert.Len(t, reports.Lines("Updated current TLS certificate"), 1)
	})

	bubble(t, "stays short for a thousand broken pairs", func(t *testing.T) {
		m := newMemory("m")
		for slot := range 1000 {
			require.NoError(t, m.write(slot, conformance.Pair{}))
		}
		err := unstarted(t, m).Reload(t.Context())
		require.ErrorContains(t, err, "and 984 more errors")
		assert.Less(t, strings.Count(err.Error(), "\n"), 50)
	})
}

func TestOnError(t *testing.T) {
	bubble(t, "cannot delay a reload, gets errors in order, and may use the provider", func(t *testing.T) {
		m, release := newMemory("m", newLeaf()), make(chan struct{})
		var p *provider.Reloader
		var got conformance.Reports
		p, _ = reloader(t, m, provider.Options{OnError: func(err error) {
			<-release
			assert.NoError(t, p.Reload(t.Context())) //nolint:testifylint // The hook has its own goroutine.
			got.OnError(err)
		}})
		settled(t, p)
		want := []error{errors.New("first"), errors.New("second"), errors.New("third")}
		for _, err := range want {
			m.fail(err)
			synctest.Wait()
		}
		renewed := newLeaf()
		m.edit(func(c *provider.Content) {
			m.err, c.Pairs[0] = nil, m.pair(0, renewed.CertPEM(), renewed.KeyPEM())
		})
		synctest.Wait()
		requireAnswer(t, p, renewed)

		close(release)
		synctest.Wait()
		assert.Equal(t, want, got.Errors())
	})

	bubble(t, "ends on the error that the snapshot ends on", func(t *testing.T) {
		m := newMemory("m", newLeaf())
		p, reports := reloader(t, m, provider.Options{})
		settled(t, p)
		n := m.swapNotifier(nil)
		for range 200 {
			var failing sync.WaitGroup
			for i := range 4 {
				failing.Go(func() { n.Failed(fmt.Errorf("cause %d", i)) })
			}
			failing.Wait()
			synctest.Wait()
			errs := reports.Errors()
			require.Same(t, p.Snapshot().WatchErr, errs[len(errs)-1])
		}
	})
}

func TestOnReadRunsAfterEveryRead(t *testing.T) {
	m, sealed := newMemory("m", newLeaf()), errors.New("sealed")
	var got []error
	p, _ := reloader(t, m, provider.Options{OnRead: func(err error) { got = append(got, err) }})
	require.NoError(t, p.Reload(t.Context()))
	require.NoError(t, p.Reload(t.Context()))
	m.fail(sealed)
	require.ErrorIs(t, p.Reload(t.Context()), sealed)
	assert.Equal(t, []error{nil, nil, sealed}, got)
}

func TestKeyBytesAreNeverReported(t *testing.T) {
	cert, other := newLeaf(), newLeaf()
	key := other.KeyPEM()
	_, body, _ := strings.Cut(string(key), "\n")
	for name, pair := range map[string]conformance.Pair{
		"key as certificate": {Cert: key, Key: key},
		"wrong key":          {Cert: cert.CertPEM(), Key: key},
		"cut off":            {Cert: other.CertPEM(), Key: key[:len(key)-60]},
		"broken BEGIN line":  {Cert: other.CertPEM(), Key: []byte("-----BEGIN " + body)},
		"key as block type":  {Cert: other.CertPEM(), Key: []byte("-----BEGIN " + strings.Fields(body)[0] + "-----\nAAAA\n-----END " + strings.Fields(body)[0] + "-----\n")},
	} {
		bubble(t, name, func(t *testing.T) {
			m := newMemory("m")
			require.NoError(t, m.write(0, pair))
			m.edit(func(c *provider.Content) { c.CAs = []provider.Blob{{Data: pair.Key}} })
			p, reports := reloader(t, m, provider.Options{})
			settled(t, p)
			require.Error(t, p.Snapshot().LoadErr)
			reports.AssertNoKey(t, key, p.Ready(nil), errors.New(strings.Join(p.Snapshot().Warnings, "\n")))
		})
	}
}
