package provider_test

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func TestConditions(t *testing.T) {
	ca := func() *testcerts.Cert { return testcerts.NewCA("root") }
	loadErr := func(s *provider.Snapshot) string { return fmt.Sprint(s.LoadErr) }
	watchErr := func(s *provider.Snapshot) string { return fmt.Sprint(s.WatchErr) }
	warnings := func(s *provider.Snapshot) string { return fmt.Sprint(s.Warnings) }
	for reason, c := range map[provider.Reason]struct {
		cause   func(*memory)
		subject string
		view    func(*provider.Snapshot) string
	}{
		provider.ReasonNotFound:        {func(m *memory) { m.edit(func(c *provider.Content) { c.Pairs[0].Key.Err = fs.ErrNotExist }) }, "m/0.key", loadErr},
		provider.ReasonReadFailed:      {func(m *memory) { m.edit(func(c *provider.Content) { c.Pairs[0].Cert.Err = fs.ErrPermission }) }, "m/0.crt", loadErr},
		provider.ReasonInvalidContent:  {func(m *memory) { _ = m.write(0, conformance.Pair{}) }, "m/0.crt", loadErr},
		provider.ReasonRenewalHeldBack: {func(m *memory) { m.set(expired(ca(), host)) }, "m/0.crt", loadErr},
		provider.ReasonSourceProblem:   {func(m *memory) { m.edit(func(c *provider.Content) { c.Problem = errors.New("sealed") }) }, "provider 1 of the chain", loadErr},
		provider.ReasonWatchOverflow:   {func(m *memory) { m.swapNotifier(nil).Failed(provider.ErrOverflow) }, "provider 1 of the chain", watchErr},
		provider.ReasonWatchFailed:     {func(m *memory) { m.swapNotifier(nil).Failed(errors.New("denied")) }, "provider 1 of the chain", watchErr},
		provider.ReasonSourceWarning:   {func(m *memory) { m.edit(func(c *provider.Content) { c.Warnings = []string{"lease"} }) }, "lease", warnings},
		provider.ReasonRenewalNarrowed: {func(m *memory) { m.set(ca().Leaf("other.test")) }, "m/0.crt", warnings},
	} {
		bubble(t, string(reason), func(t *testing.T) {
			m := newMemory("m", newLeaf())
			source, reports := reloader(t, m, provider.Options{})
			p := chain(t, selected(t, source, provider.SelectOptions{}))
			settled(t, p)
			advance(time.Minute)
			began := time.Now()
			c.cause(m)
			advance(time.Minute)

			requireReasons(t, p, reason)
			got := p.Snapshot().Conditions[0]
			assert.Equal(t, c.subject, got.Subject)
			assert.Equal(t, began, got.Since)
			assert.Contains(t, c.view(p.Snapshot()), got.Message)
			assert.Len(t, reports.Lines(fmt.Sprintf(`"reason"=%q "subject"=`, reason)), 1)
		})
	}

	bubble(t, "are the same one while reason and subject are, and are logged when they clear", func(t *testing.T) {
		cert := newLeaf()
		m := newMemory("m", cert, cert)
		p, reports := reloader(t, m, provider.Options{})
		settled(t, p)
		began := time.Now()
		for _, pair := range []conformance.Pair{{}, {Cert: cert.CertPEM(), Key: newLeaf().KeyPEM()}} {
			require.NoError(t, m.write(0, pair))
			advance(time.Minute)
		}
		require.NoError(t, m.write(1, conformance.Pair{}))
		synctest.Wait()
		first := p.Snapshot().Conditions[0]
		assert.Contains(t, first.Message, "does not match")
		assert.Equal(t, began, first.Since)

		const keys = `"reason"="InvalidContent" "subject"="m/0.crt"`
		assert.Len(t, reports.Lines(keys), 1)
		require.NoError(t, m.write(0, conformance.Pair{Cert: cert.CertPEM(), Key: cert.KeyPEM()}))
		synctest.Wait()
		assert.Len(t, reports.Lines(keys), 2)
		assert.Empty(t, reports.Lines("up to date again"), "the second pair is still broken")

		require.NoError(t, m.write(0, conformance.Pair{}))
		synctest.Wait()
		assert.Equal(t, time.Now(), p.Snapshot().Conditions[0].Since)
	})

	bubble(t, "are all listed, however many, while the log stays short", func(t *testing.T) {
		m := newMemory("m")
		for slot := range 100 {
			require.NoError(t, m.write(slot, conformance.Pair{}))
		}
		p, reports := reloader(t, m, provider.Options{})
		require.Error(t, p.Reload(t.Context()))
		assert.Len(t, p.Snapshot().Conditions, 100)
		assert.Len(t, reports.Lines(""), 17)
	})
}

func TestConditionsOfASource(t *testing.T) {
	t.Run("show in LoadErr if they have an error", func(t *testing.T) {
		sealed := errors.New("sealed")
		m := newMemory("m", newLeaf())
		m.edit(func(c *provider.Content) {
			c.Conditions = []provider.Condition{{Reason: provider.ReasonPermissionMissing, Subject: "vault", Err: sealed}}
		})
		p := unstarted(t, m)
		require.ErrorIs(t, p.Reload(t.Context()), sealed)
		requireReasons(t, p, provider.ReasonPermissionMissing)
		assert.Equal(t, "sealed", p.Snapshot().Conditions[0].Message)
	})

	bubble(t, "with its own schedule replace the guess that a renewal is overdue", func(t *testing.T) {
		ca := testcerts.NewCAFrom(living("root", time.Hour))
		m := newMemory("m", ca.Issue(living("leaf", time.Hour))).setCAs(ca)
		p := chain(t, unstarted(t, m))
		settled(t, p)
		advance(59 * time.Minute)
		requireReasons(t, p, provider.ReasonCertificateExpiring, provider.ReasonIssuerExpiring)
		m.edit(func(c *provider.Content) { c.Rotation = &provider.Rotation{} })
		synctest.Wait()
		requireReasons(t, p)
		advance(2 * time.Minute)
		requireReasons(t, p, provider.ReasonCertificateExpired, provider.ReasonIssuerExpired)
	})
}
