// Package metrics exports a provider's state to Prometheus, for a server with no
// manager. livecert.AddToManager does it for one that has.
package metrics

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/livecert/livecert/provider"
)

type collector struct {
	provider provider.CertificateProvider
	all      []*prometheus.Desc

	certificates, caOnly, expiry, chainExpiry, caExpiry *prometheus.Desc
	reloads, loadHealthy, watchErrors, watchHealthy     *prometheus.Desc
	conditions, warnings, uncoveredNames, accepts       *prometheus.Desc
	rotatorCAExpiry, phase, overdue, targetState        *prometheus.Desc
}

// NewCollector returns a collector for p, whose series have name as their
// "provider" label. It reads a snapshot at each scrape, so reloads and
// handshakes pay nothing for it. It does not start p.
func NewCollector(name string, p provider.CertificateProvider) prometheus.Collector {
	if p == nil || name == "" {
		// Registering a collector with an invalid description returns its error.
		invalid := prometheus.NewInvalidDesc(errors.New("metrics: NewCollector needs a name and a provider"))
		return &collector{all: []*prometheus.Desc{invalid}}
	}
	c := &collector{provider: p}
	describe := func(metric, help string, labels ...string) *prometheus.Desc {
		desc := prometheus.NewDesc(metric, help, labels, prometheus.Labels{"provider": labelValue(name)})
		c.all = append(c.all, desc)
		return desc
	}
	c.certificates = describe("livecert_certificates",
		"Number of certificates in service.")
	c.caOnly = describe("livecert_ca_only",
		"1 if the source is meant to hold CAs and no certificates, otherwise 0.")
	c.expiry = describe("livecert_certificate_expiration_timestamp_seconds",
		"When a certificate in service expires, in seconds since the Unix epoch.", "source")
	c.chainExpiry = describe("livecert_chain_expiration_timestamp_seconds",
		"When a certificate in service, or the first issuer that it depends on, expires, in seconds since the Unix epoch.", "source")
	c.caExpiry = describe("livecert_ca_expiration_timestamp_seconds",
		"When the first CA that a certificate depends on expires, or with none such the last CA, in seconds since the Unix epoch.")
	c.reloads = describe("livecert_reloads_total",
		"Reads that changed the certificates or CAs (success), or failed in whole or in part (error).", "result")
	c.loadHealthy = describe("livecert_load_healthy",
		"0 if the last read of the source failed or is held back, otherwise 1.")
	c.watchErrors = describe("livecert_watch_errors_total",
		"Watch errors: events were lost (overflow), the watch ended unexpectedly (closed), or anything else (other).", "reason")
	c.watchHealthy = describe("livecert_watch_healthy",
		"0 if changes to the source may be noticed late, otherwise 1.")
	c.conditions = describe("livecert_conditions",
		"Number of conditions with this reason. The log has their subjects and messages.", "reason")
	c.warnings = describe("livecert_warnings",
		"Number of warnings about what is in service. livecert_conditions has their reasons.")
	c.uncoveredNames = describe("livecert_uncovered_name_handshakes_total",
		"Handshakes for a server name that no certificate covers.")
	c.accepts = describe("livecert_target_accepts",
		"1 if the API server, going by a target's CA bundles, would accept what is served, otherwise 0.", "target", "optional")
	c.rotatorCAExpiry = describe("livecert_rotator_ca_expiration_timestamp_seconds",
		"When the CA that signs now expires, in seconds since the Unix epoch.", "secret")
	c.phase = describe("livecert_rotator_phase",
		"1 for the phase that the CA's rotation is in, 0 for the others.", "secret", "phase")
	c.overdue = describe("livecert_rotator_rotation_overdue",
		"1 while a rotation is well behind its schedule, otherwise 0.", "secret")
	c.targetState = describe("livecert_rotator_target_state",
		"1 for the state that a target of CA injection is in, 0 for the others.", "secret", "target", "optional", "state")
	return c
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range c.all {
		descs <- desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	s := c.provider.Snapshot()
	if s == nil {
		return
	}
	out := output(metrics)
	c.collectCertificates(out, s)
	c.collectHealth(out, s)
	targets := labelSet{}
	for _, verdict := range s.Verdicts {
		out.flag(c.accepts, verdict.Accepts, targets.add(verdict.Target), strconv.FormatBool(verdict.Optional))
	}
	secrets := labelSet{}
	for _, rotation := range s.Rotations {
		c.collectRotation(out, secrets.add(rotation.Secret), rotation)
	}
}

func (c *collector) collectCertificates(out output, s *provider.Snapshot) {
	out.gauge(c.certificates, float64(len(s.Certificates)))
	out.flag(c.caOnly, s.CAOnly)
	sources := labelSet{}
	for _, cert := range s.Certificates {
		// A certificate that has been renewed must not set off an alert as it expires.
		if cert.TLS != nil && cert.TLS.Leaf != nil && !cert.Replaced {
			source := sources.add(cert.Source)
			out.timestamp(c.expiry, cert.TLS.Leaf.NotAfter, source)
			// A snapshot that was made outside package provider has only the leaf's.
			out.timestamp(c.chainExpiry, cmp.Or(cert.ChainNotAfter, cert.TLS.Leaf.NotAfter), source)
		}
	}
	out.timestamp(c.caExpiry, s.CANotAfter)
}

func (c *collector) collectHealth(out output, s *provider.Snapshot) {
	out.counter(c.reloads, s.Counts.Reloads, "success")
	out.counter(c.reloads, s.Counts.LoadErrors, "error")
	out.flag(c.loadHealthy, s.LoadErr == nil)
	out.counter(c.watchErrors, s.Counts.Overflows, "overflow")
	out.counter(c.watchErrors, s.Counts.WatchCloses, "closed")
	out.counter(c.watchErrors, s.Counts.OtherWatchErrors, "other")
	out.flag(c.watchHealthy, s.WatchErr == nil)
	counts := map[string]int{}
	for _, condition := range s.Conditions {
		counts[labelValue(string(condition.Reason))]++
	}
	for reason, count := range counts {
		out.gauge(c.conditions, float64(count), reason)
	}
	out.gauge(c.warnings, float64(len(s.Warnings)))
	out.counter(c.uncoveredNames, s.Counts.UncoveredNames)
}

func (c *collector) collectRotation(out output, secret string, rotation provider.Rotation) {
	out.timestamp(c.rotatorCAExpiry, rotation.CANotAfter, secret)
	out.flag(c.overdue, rotation.Overdue, secret)
	for _, phase := range []provider.Phase{provider.PhaseSteady, provider.PhaseStaged, provider.PhasePromoted} {
		out.flag(c.phase, phase == rotation.Phase, secret, string(phase))
	}
	targets := labelSet{}
	for _, target := range rotation.Targets {
		name := targets.add(target.Name)
		for _, state := range []provider.TargetState{
			provider.TargetInjected, provider.TargetPending, provider.TargetMissing, provider.TargetUnusable, provider.TargetFailed,
		} {
			out.flag(c.targetState, state == target.State, secret, name, strconv.FormatBool(target.Optional), string(state))
		}
	}
}

// output has the shorthands for sending a series.
type output chan<- prometheus.Metric

func (o output) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	o <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func (o output) counter(desc *prometheus.Desc, value uint64, labels ...string) {
	o <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(value), labels...)
}

// timestamp leaves out a time that is not known.
func (o output) timestamp(desc *prometheus.Desc, when time.Time, labels ...string) {
	if !when.IsZero() {
		o.gauge(desc, float64(when.Unix()), labels...)
	}
}

func (o output) flag(desc *prometheus.Desc, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	o.gauge(desc, value, labels...)
}

// A labelSet makes label values valid and distinct. One invalid or repeated
// series would fail the scrape of the whole registry.
type labelSet map[string]int

func (l labelSet) add(text string) string {
	base := labelValue(text)
	value := base
	for l[value] > 0 {
		l[base]++
		value = fmt.Sprintf("%s (%d)", base, l[base])
	}
	l[value] = 1
	return value
}

func labelValue(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
