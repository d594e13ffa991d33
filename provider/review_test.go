package provider_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// logged starts p in a bubble, and returns what reaches the logger in its context.
func logged(t *testing.T, p provider.CertificateProvider) *conformance.Reports {
	t.Helper()
	reports := &conformance.Reports{}
	go func() { assert.NoError(t, p.Start(logr.NewContext(t.Context(), reports.Logger()))) }()
	synctest.Wait()
	return reports
}

// plain returns a provider with no logger of its own.
func plain(t *testing.T, source provider.Source) *provider.Reloader {
	t.Helper()
	p, err := provider.New(source, provider.Options{})
	require.NoError(t, err)
	return p
}

func living(name string, life time.Duration) testcerts.Spec {
	return testcerts.Spec{CommonName: name, Hosts: []string{host}, NotBefore: time.Now(), NotAfter: time.Now().Add(life)}
}

func TestTimeRaisesWarnings(t *testing.T) {
	const brief, long = time.Hour, 1000 * time.Hour
	for name, c := range map[string]struct {
		root, intermediate, leaf time.Duration
		subject                  string
	}{
		"leaf":         {long, long, brief, `certificate \"CN=leaf\" `},
		"intermediate": {long, brief, long, `depends on the intermediate \"CN=intermediate\", which `},
		"CA":           {brief, long, long, `depends on the CA \"CN=root\", which `},
	} {
		bubble(t, "once through any nesting, for the "+name, func(t *testing.T) {
			root := testcerts.NewCAFrom(living("root", c.root))
			leaf := root.IntermediateFrom(living("intermediate", c.intermediate)).Issue(living("leaf", c.leaf))
			p := selected(t, chain(t, chain(t, plain(t, newMemory("m", leaf).setCAs(root)))), provider.SelectOptions{})
			reports := logged(t, p)
			assert.WithinDuration(t, time.Now().Add(brief), p.Snapshot().Certificates[0].ChainNotAfter, 0)

			advance(53 * time.Minute)
			assert.Empty(t, p.Snapshot().Warnings)
			advance(time.Minute)
			assert.Len(t, reports.Lines(c.subject+"is overdue"), 1)
			advance(time.Hour)
			assert.Len(t, reports.Lines(c.subject+"expired at 2000-01-01T01:00:00Z"), 1)
			assert.Len(t, reports.Lines("need attention"), 2)
			assert.Len(t, p.Snapshot().Warnings, 1)
			assert.Equal(t, c.leaf == long, p.Ready(nil) == nil, "only the leaf's expiry fails readiness")
		})
	}

	bubble(t, "in proportion for ten years, on the clock that was given", func(t *testing.T) {
		const year = 365 * 24 * time.Hour
		clock := testingclock.NewFakeClock(time.Now())
		p, _ := reloader(t, newMemory("m", testcerts.SelfSigned(living("leaf", 10*year))), provider.Options{Clock: clock})
		settled(t, p)
		for _, step := range []struct {
			by       time.Duration
			warnings int
		}{{9*year - time.Second, 0}, {time.Second, 1}} {
			clock.Step(step.by)
			synctest.Wait()
			assert.Len(t, p.Snapshot().Warnings, step.warnings)
		}
	})

	bubble(t, "for a static certificate", func(t *testing.T) {
		reports := logged(t, chain(t, static(t, testcerts.SelfSigned(living("leaf", time.Hour)))))
		advance(2 * time.Hour)
		assert.Len(t, reports.Lines("is overdue"), 1)
		assert.Len(t, reports.Lines("expired at"), 1)
	})

	bubble(t, "for the last CA of a bundle, however many expire before it", func(t *testing.T) {
		var cas []*testcerts.Cert
		for i := range 150 {
			cas = append(cas, testcerts.NewCAFrom(living(fmt.Sprint("root ", i), time.Duration(i+1)*time.Minute)))
		}
		p := plain(t, newMemory("m").setCAs(cas...))
		reports := logged(t, p)
		assert.Equal(t, cas[149].X509.NotAfter, p.Snapshot().CANotAfter)
		advance(3 * time.Hour)
		assert.Len(t, reports.Lines("need attention"), 2)
		assert.Len(t, reports.Lines("CN=root 149"), 2)
	})

	bubble(t, "once for a CA through its leaves' renewals, until it is renewed itself", func(t *testing.T) {
		old := testcerts.NewCAFrom(living("root", 100*time.Hour))
		advance(91 * time.Hour)
		m := newMemory("m").setCAs(old)
		p, reports := reloader(t, m, provider.Options{})
		for range 3 {
			m.set(old.Issue(living("leaf", time.Hour)))
			require.NoError(t, p.Reload(t.Context()))
			advance(time.Minute)
		}
		assert.Len(t, reports.Lines("is overdue"), 1)

		spec := living("root", 100*time.Hour)
		spec.Key = old.Key
		renewed := testcerts.NewCAFrom(spec)
		for _, cas := range [][]*testcerts.Cert{{old, renewed}, {renewed, old}} {
			s := loaded(t, newMemory("m", old.Issue(living("leaf", time.Hour))).setCAs(cas...)).Snapshot()
			assert.Empty(t, s.Warnings)
			assert.Equal(t, renewed.X509.NotAfter, s.CANotAfter)
		}
	})

	t.Run("once for a CA that many certificates share", func(t *testing.T) {
		lapsed := testcerts.NewCAFrom(testcerts.Spec{CommonName: "lapsed", NotAfter: time.Now().Add(-time.Minute)})
		s := loaded(t, newMemory("m", lapsed.Leaf("a.test"), lapsed.Leaf("b.test")).setCAs(testcerts.NewCA("unused"), lapsed)).Snapshot()
		assert.Len(t, s.Warnings, 1)
		assert.Equal(t, lapsed.X509.NotAfter, s.CANotAfter)
	})
}

func TestLogNamesWhatIsServed(t *testing.T) {
	serial := func(cert *testcerts.Cert) string { return cert.X509.SerialNumber.Text(16) }

	switches := func(reports *conformance.Reports, cert *testcerts.Cert) []string {
		return slices.DeleteFunc(reports.Lines(serial(cert)), func(line string) bool { return !strings.Contains(line, "Switched to") })
	}

	bubble(t, "under TrustedBy", func(t *testing.T) {
		old, next := testcerts.NewCA("old"), testcerts.NewCA("next")
		m, bundle := newMemory("m", old.Leaf(host)), newMemory("bundle").setCAs(old)
		reports := logged(t, selected(t, plain(t, m), provider.SelectOptions{TrustedBy: plain(t, bundle)}))
		renewed := next.Leaf(host)
		m.set(renewed)
		advance(time.Minute)
		assert.Len(t, reports.Lines(serial(renewed)), 1, "the source logs what it loaded")
		assert.Empty(t, switches(reports, renewed))
		assert.NotEmpty(t, reports.Lines("need attention"))

		bundle.setCAs(next)
		advance(time.Minute)
		lines := switches(reports, renewed)
		require.Len(t, lines, 1)
		assert.Contains(t, lines[0], `"source"="m/0.crt" "names"="hook.example.test" "issuer"="CN=next"`)
		assert.Contains(t, lines[0], `"notAfter"="2000-01-02`)
	})

	bubble(t, "when a chain falls back", func(t *testing.T) {
		fallback := newLeaf()
		reports := logged(t, chain(t, static(t, testcerts.SelfSigned(living("first", time.Hour))), plain(t, newMemory("second", fallback))))
		assert.Empty(t, switches(reports, fallback))
		advance(time.Hour + time.Second)
		assert.Len(t, switches(reports, fallback), 1)
	})

	bubble(t, "by a provider that is another's TrustedBy", func(t *testing.T) {
		ca := testcerts.NewCA("root")
		m := newMemory("m", ca.Leaf(host)).setCAs(ca)
		judge, reports := reloader(t, m, provider.Options{})
		settled(t, selected(t, static(t, ca.Leaf(host)), provider.SelectOptions{TrustedBy: judge}))
		renewed := ca.Leaf(host)
		m.set(renewed)
		synctest.Wait()
		assert.Len(t, reports.Lines(serial(renewed)), 1)
	})

	bubble(t, "and has the warnings of Select", func(t *testing.T) {
		reports := logged(t, chain(t, selected(t, static(t, newLeaf()), provider.SelectOptions{DefaultName: "typo.test"})))
		assert.Len(t, reports.Lines("typo.test"), 1)
	})

	t.Run("by a host if it has no subject, and with no control character", func(t *testing.T) {
		cert := testcerts.NewCA("root\x1b[2J").Issue(testcerts.Spec{NoSubject: true, Hosts: []string{host}, NotAfter: time.Now().Add(-time.Minute)})
		warnings := loaded(t, newMemory("m", cert)).Snapshot().Warnings
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0], `certificate "hook.example.test" expired`)
		assert.Contains(t, warnings[0], `issuer: "CN=root\x1b[2J"`)
	})
}
