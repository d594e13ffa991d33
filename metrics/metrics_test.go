package metrics_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/livecert/livecert/metrics"
	"github.com/livecert/livecert/provider"
)

func expiring(source string, unix int64) provider.Certificate {
	return provider.Certificate{Source: source, TLS: &tls.Certificate{Leaf: &x509.Certificate{NotAfter: time.Unix(unix, 0)}}}
}

func everything() *provider.Snapshot {
	underIntermediate := expiring("a.crt", 200)
	underIntermediate.ChainNotAfter = time.Unix(150, 0)
	return &provider.Snapshot{
		Certificates: []provider.Certificate{expiring("a.crt", 100), underIntermediate},
		CANotAfter:   time.Unix(250, 0),
		Counts:       provider.Counts{Reloads: 1, LoadErrors: 2, Overflows: 3, WatchCloses: 4, OtherWatchErrors: 5, UncoveredNames: 6},
		WatchErr:     errors.New("refused"),
		Warnings:     []string{"one", "two"},
		Conditions: []provider.Condition{
			{Reason: provider.ReasonBlockSkipped, Subject: "a.crt"}, {Reason: provider.ReasonBlockSkipped, Subject: "ca.crt"}, {Reason: provider.ReasonWatchFailed},
		},
		Verdicts: []provider.Verdict{{Target: "hooks"}, {Target: "extra", Optional: true, Accepts: true}},
		Rotations: []provider.Rotation{{
			Secret: "ns/ca", Phase: provider.PhaseStaged, CANotAfter: time.Unix(300, 0), Overdue: true,
			Targets: []provider.TargetStatus{{Name: "hooks", State: provider.TargetMissing}},
		}},
	}
}

type fixed struct {
	provider.CertificateProvider
	snapshot *provider.Snapshot
}

func (f fixed) Snapshot() *provider.Snapshot { return f.snapshot }

func registryOf(t require.TestingT, s *provider.Snapshot) *prometheus.Registry {
	reg := prometheus.NewPedanticRegistry()
	require.NoError(t, reg.Register(metrics.NewCollector("p", fixed{snapshot: s})))
	return reg
}

// scrape returns a line for each series: its name, labels and value.
func scrape(t require.TestingT, reg prometheus.Gatherer) []string {
	families, err := reg.Gather()
	require.NoError(t, err)
	var lines []string
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			line := family.GetName()
			for _, label := range metric.GetLabel() {
				line += fmt.Sprintf(" %s=%q", label.GetName(), label.GetValue())
			}
			lines = append(lines, fmt.Sprint(line, " ", metric.GetGauge().GetValue()+metric.GetCounter().GetValue()))
		}
	}
	return lines
}

func TestEverySeries(t *testing.T) {
	reg := registryOf(t, everything())
	require.Equal(t, []string{
		`livecert_ca_expiration_timestamp_seconds provider="p" 250`,
		`livecert_ca_only provider="p" 0`,
		`livecert_certificate_expiration_timestamp_seconds provider="p" source="a.crt" 100`,
		`livecert_certificate_expiration_timestamp_seconds provider="p" source="a.crt (2)" 200`,
		`livecert_certificates provider="p" 2`,
		`livecert_chain_expiration_timestamp_seconds provider="p" source="a.crt" 100`,
		`livecert_chain_expiration_timestamp_seconds provider="p" source="a.crt (2)" 150`,
		`livecert_conditions provider="p" reason="BlockSkipped" 2`,
		`livecert_conditions provider="p" reason="WatchFailed" 1`,
		`livecert_load_healthy provider="p" 1`,
		`livecert_reloads_total provider="p" result="error" 2`,
		`livecert_reloads_total provider="p" result="success" 1`,
		`livecert_rotator_ca_expiration_timestamp_seconds provider="p" secret="ns/ca" 300`,
		`livecert_rotator_phase phase="promoted" provider="p" secret="ns/ca" 0`,
		`livecert_rotator_phase phase="staged" provider="p" secret="ns/ca" 1`,
		`livecert_rotator_phase phase="steady" provider="p" secret="ns/ca" 0`,
		`livecert_rotator_rotation_overdue provider="p" secret="ns/ca" 1`,
		`livecert_rotator_target_state optional="false" provider="p" secret="ns/ca" state="failed" target="hooks" 0`,
		`livecert_rotator_target_state optional="false" provider="p" secret="ns/ca" state="injected" target="hooks" 0`,
		`livecert_rotator_target_state optional="false" provider="p" secret="ns/ca" state="missing" target="hooks" 1`,
		`livecert_rotator_target_state optional="false" provider="p" secret="ns/ca" state="pending" target="hooks" 0`,
		`livecert_rotator_target_state optional="false" provider="p" secret="ns/ca" state="unusable" target="hooks" 0`,
		`livecert_target_accepts optional="false" provider="p" target="hooks" 0`,
		`livecert_target_accepts optional="true" provider="p" target="extra" 1`,
		`livecert_uncovered_name_handshakes_total provider="p" 6`,
		`livecert_warnings provider="p" 2`,
		`livecert_watch_errors_total provider="p" reason="closed" 4`,
		`livecert_watch_errors_total provider="p" reason="other" 5`,
		`livecert_watch_errors_total provider="p" reason="overflow" 3`,
		`livecert_watch_healthy provider="p" 0`,
	}, scrape(t, reg))

	problems, err := testutil.GatherAndLint(reg)
	require.NoError(t, err)
	require.Empty(t, problems)
}

func TestEachScrapeReadsAfresh(t *testing.T) {
	s := everything()
	reg := registryOf(t, s)
	require.Contains(t, scrape(t, reg), `livecert_load_healthy provider="p" 1`)
	*s = provider.Snapshot{LoadErr: errors.New("gone"), Rotations: []provider.Rotation{{Secret: "ns/ca"}}}
	require.Contains(t, scrape(t, reg), `livecert_load_healthy provider="p" 0`)
	require.NotContains(t, strings.Join(scrape(t, reg), "\n"), "expiration", "what is gone or unknown has no expiry")
}

func TestNoSnapshotFailsAScrape(t *testing.T) {
	require.Empty(t, scrape(t, registryOf(t, nil)))
	require.NotEmpty(t, scrape(t, registryOf(t, &provider.Snapshot{Certificates: []provider.Certificate{{}, {TLS: &tls.Certificate{}}}})))

	names := rapid.SliceOf(rapid.SampledFrom([]string{"", "a", "a (2)", "a (3)", "a (2) (2)", "\xff", "\xfe", "\uFFFD", "\"\n"}))
	rapid.Check(t, func(t *rapid.T) {
		s := &provider.Snapshot{}
		for _, name := range names.Draw(t, "sources") {
			s.Certificates = append(s.Certificates, expiring(name, 1))
			s.Verdicts = append(s.Verdicts, provider.Verdict{Target: name})
		}
		for _, name := range names.Draw(t, "secrets") {
			rotation := provider.Rotation{Secret: name, CANotAfter: time.Unix(1, 0)}
			for _, target := range names.Draw(t, "targets") {
				rotation.Targets = append(rotation.Targets, provider.TargetStatus{Name: target})
			}
			s.Rotations = append(s.Rotations, rotation)
		}
		expiries := slices.DeleteFunc(scrape(t, registryOf(t, s)), func(line string) bool {
			return !strings.HasPrefix(line, "livecert_certificate_expiration")
		})
		require.Len(t, expiries, len(s.Certificates))
	})
}

func TestNames(t *testing.T) {
	reg := prometheus.NewRegistry()
	require.ErrorContains(t, reg.Register(metrics.NewCollector("", fixed{})), "needs a name and a provider")
	require.ErrorContains(t, reg.Register(metrics.NewCollector("p", nil)), "needs a name and a provider")
	require.NoError(t, reg.Register(metrics.NewCollector("/tls/\xff", fixed{snapshot: everything()})))
	require.Contains(t, scrape(t, reg), "livecert_certificates provider=\"/tls/\uFFFD\" 2")
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile("../" + path)
	require.NoError(t, err)
	return string(text)
}

var metricName = regexp.MustCompile(`livecert_[a-z_]+`)

func TestAlertsUseOnlyRealSeries(t *testing.T) {
	series := scrape(t, registryOf(t, everything()))
	alerts := strings.Split(read(t, "examples/alerts.yaml"), "- alert: ")[1:]
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		names := metricName.FindAllString(alert, -1)
		require.NotEmpty(t, names, alert)
		for i, name := range names {
			has := strings.Join(slices.DeleteFunc(slices.Clone(series), func(line string) bool { return !strings.HasPrefix(line, name+" ") }), "\n")
			require.NotEmpty(t, has, "no metric is called %s", name)
			if i > 0 {
				continue // An alert has the labels of its first metric.
			}
			for _, matcher := range regexp.MustCompile(`(\w+)(?:=~|!=|=)"([^"]*)"`).FindAllStringSubmatch(alert, -1) {
				for value := range strings.SplitSeq(matcher[2], "|") {
					require.Contains(t, has, fmt.Sprintf(" %s=%q", matcher[1], value))
				}
			}
			for _, label := range regexp.MustCompile(`\$labels\.(\w+)`).FindAllStringSubmatch(alert, -1) {
				require.Contains(t, has+" instance=", " "+label[1]+"=") // Prometheus adds that one.
			}
		}
	}
}

func TestManualListsExactlyTheMetrics(t *testing.T) {
	names := func(text string) []string {
		return slices.Compact(slices.Sorted(slices.Values(metricName.FindAllString(text, -1))))
	}
	require.Equal(t, names(strings.Join(scrape(t, registryOf(t, everything())), "\n")), names(read(t, "docs/metrics.md")))
}
