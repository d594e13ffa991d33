package provider_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func ask(p provider.CertificateProvider, name string) {
	_, _ = p.GetCertificate(&tls.ClientHelloInfo{ServerName: name})
}

func TestNeverStarted(t *testing.T) {
	for name, c := range map[string]struct {
		program func(t *testing.T, p *provider.Reloader)
		wrong   bool
	}{
		"serves":                 {func(_ *testing.T, p *provider.Reloader) { ask(p, host); ask(p, host) }, true},
		"dials":                  {func(_ *testing.T, p *provider.Reloader) { _, _ = p.GetClientCertificate(&tls.CertificateRequestInfo{}) }, true},
		"is only looked at":      {func(_ *testing.T, p *provider.Reloader) { _, _ = p.GetCertificate(nil) }, false},
		"is started a bit later": {func(t *testing.T, p *provider.Reloader) { ask(p, host); advance(119 * time.Second); settled(t, p) }, false},
		"is reloaded by hand":    {func(t *testing.T, p *provider.Reloader) { ask(p, host); require.NoError(t, p.Reload(t.Context())) }, false},
	} {
		bubble(t, name, func(t *testing.T) {
			p, reports := reloader(t, newMemory("m", newLeaf()), provider.Options{})
			require.NoError(t, p.Reload(t.Context()))
			c.program(t, p)
			advance(time.Hour)
			if !c.wrong {
				require.NoError(t, p.Snapshot().WatchErr)
				assert.Empty(t, reports.Lines("has not been started"))
				return
			}
			require.ErrorContains(t, p.Snapshot().WatchErr, "run its Start method")
			assert.Len(t, reports.Lines("has not been started"), 1)
			settled(t, p)
			require.NoError(t, p.Snapshot().WatchErr)
		})
	}

	bubble(t, "inside a chain, unless nothing needs starting", func(t *testing.T) {
		wrong, right := chain(t, chain(t, loaded(t, newMemory("m", newLeaf())))), chain(t, static(t, newLeaf()))
		ask(wrong, host)
		ask(right, host)
		advance(2 * time.Minute)
		require.ErrorContains(t, wrong.Snapshot().WatchErr, "has not been started")
		require.NoError(t, right.Snapshot().WatchErr)
	})

	bubble(t, "around a provider that was", func(t *testing.T) {
		inner := unstarted(t, newMemory("m", newLeaf()))
		settled(t, inner)
		p := selected(t, inner, provider.SelectOptions{})
		ask(p, host)
		advance(time.Hour)
		require.ErrorContains(t, p.Snapshot().WatchErr, "start it, and not the provider inside it")
	})
}

func TestUncoveredNames(t *testing.T) {
	long := testcerts.Spec{Hosts: []string{host, "*.wild.test"}, NotAfter: time.Now().AddDate(1, 0, 0)}

	bubble(t, "are all counted, and one is logged, bounded and quoted", func(t *testing.T) {
		p := chain(t, plain(t, newMemory("m", testcerts.SelfSigned(long))))
		reports := logged(t, p)
		for _, name := range []string{host, strings.ToUpper(host), "any.wild.test", ""} {
			ask(p, name)
		}
		advance(time.Second)
		assert.Zero(t, p.Snapshot().Counts.UncoveredNames)

		for i := range 1000 {
			ask(p, fmt.Sprint("\x1b", i, strings.Repeat("x", 10_000)))
			advance(10 * time.Millisecond)
		}
		advance(time.Second)
		assert.EqualValues(t, 1000, p.Snapshot().Counts.UncoveredNames)
		assert.Len(t, reports.Lines("no certificate covers"), 1)
		require.Len(t, p.Snapshot().Warnings, 1)
		assert.Contains(t, p.Snapshot().Warnings[0], `asked for "\x1b0xxx`)
		assert.Less(t, len(p.Snapshot().Warnings[0]), 400)
		advance(time.Hour)
		assert.Empty(t, p.Snapshot().Warnings)
	})

	bubble(t, "stop being a warning once covered", func(t *testing.T) {
		m := newMemory("m", newLeaf())
		p := unstarted(t, m)
		settled(t, p)
		ask(p, "any.wild.test")
		synctest.Wait()
		assert.Len(t, p.Snapshot().Warnings, 1)
		m.set(testcerts.SelfSigned(long))
		synctest.Wait()
		assert.Empty(t, p.Snapshot().Warnings)
	})
}

func TestWaitReady(t *testing.T) {
	bubble(t, "returns the moment that there is a certificate", func(t *testing.T) {
		m, began := newMemory("m"), time.Now()
		p := unstarted(t, m)
		settled(t, p)
		time.AfterFunc(1500*time.Millisecond, func() { m.set(newLeaf()) })
		require.NoError(t, provider.WaitReady(t.Context(), p))
		assert.Equal(t, 1500*time.Millisecond, time.Since(began))
	})

	bubble(t, "says what it was waiting for", func(t *testing.T) {
		m, unread, denied := newMemory("m"), errors.New("not read"), errors.New("cannot list secrets")
		m.fail(unread)
		p := unstarted(t, m)
		settled(t, p)
		m.swapNotifier(nil).Failed(denied)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := provider.WaitReady(ctx, p)
		for _, want := range []error{context.DeadlineExceeded, provider.ErrNoCertificate, unread, denied} {
			require.ErrorIs(t, err, want)
		}
		require.ErrorContains(t, provider.WaitReady(ctx, nil), "nil provider")
	})
}
