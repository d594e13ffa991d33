package provider_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
)

// A caching provider hands out an outdated snapshot of another, whose Changed is closed for good.
type caching struct {
	provider.CertificateProvider
	t      *testing.T
	cached atomic.Pointer[provider.Snapshot]
	calls  atomic.Int64
}

func newCaching(t *testing.T) (_ *caching, renewed *testcerts.Cert) {
	t.Helper()
	m := newMemory("m", newLeaf())
	inner := loaded(t, m)
	c := &caching{CertificateProvider: inner, t: t}
	c.cached.Store(inner.Snapshot())
	renewed = newLeaf()
	m.set(renewed)
	require.NoError(t, inner.Reload(t.Context()))
	return c, renewed
}

func (c *caching) Snapshot() *provider.Snapshot {
	if c.calls.Add(1) > 100 {
		c.t.Error("it is asked in a busy loop")
		runtime.Goexit()
	}
	return c.cached.Load()
}

func (*caching) Ready(*http.Request) error { return errors.New("not yet") }

func TestAnOutdatedSnapshotCausesNoBusyLoop(t *testing.T) {
	bubble(t, "in a chain, which still follows it", func(t *testing.T) {
		c, renewed := newCaching(t)
		p := chain(t, c)
		settled(t, p)
		advance(10 * time.Second)
		c.cached.Store(c.CertificateProvider.Snapshot())
		advance(time.Second)
		requireAnswer(t, p, renewed)
	})

	bubble(t, "in WaitReady", func(t *testing.T) {
		c, _ := newCaching(t)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		require.ErrorIs(t, provider.WaitReady(ctx, c), context.DeadlineExceeded)
	})

	bubble(t, "in Mirror, which still writes", func(t *testing.T) {
		if runtime.GOOS == "windows" {
			t.Skip("Mirror does not work on Windows")
		}
		c, renewed := newCaching(t)
		dir := t.TempDir()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		require.NoError(t, file.Mirror(ctx, c, dir))
		written, err := os.ReadFile(filepath.Join(dir, "tls.crt"))
		require.NoError(t, err)
		assert.Equal(t, renewed.CertPEM(), written)
	})
}

func TestLogHasAChangeOfCRLsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := testcerts.NewCA("root")
		m := newMemory("m").setCAs(ca)
		p, reports := reloader(t, m, provider.Options{})
		settled(t, p)
		assert.Empty(t, reports.Lines("Updated revocation lists"))
		m.edit(func(c *provider.Content) { c.CAs[0].Data = append(ca.CertPEM(), ca.Revoke().PEM()...) })
		synctest.Wait()
		m.setCAs(ca)
		synctest.Wait()
		assert.Len(t, reports.Lines("Updated revocation lists"), 2)
	})
}
