package engine

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/internal/engine/logging"
	"github.com/livecert/livecert/internal/pki/trust"
)

// A journal logs what is new in a provider. The engine's lock guards it.
type journal struct {
	log logr.Logger
	// since dates the provider's own conditions.
	since map[key]time.Time

	// What has been logged, and is still so.
	state      *state
	conditions []Condition
	served     map[*tls.Certificate]bool
	cas        []*x509.Certificate
}

// begin takes what is served as known, since the children have logged it.
func (j *journal) begin(s *state) { j.state, j.served = s, s.index.Served() }

func (j *journal) useLoggerOf(ctx context.Context) {
	if j.log.IsZero() {
		j.log = logr.FromContextOrDiscard(ctx)
	}
}

func (j *journal) logger(s *state) logr.Logger {
	if j.log.IsZero() && len(s.Certs) > 0 {
		return logging.Default(s.Certs[0].Logger)
	}
	return logging.Default(j.log)
}

// date sets Since in each of conditions, and returns those that have just begun.
func (j *journal) date(conditions []Condition, now time.Time) (fresh []Condition) {
	before := j.since
	j.since = make(map[key]time.Time, len(conditions))
	for i, c := range conditions {
		since, known := before[c.key()]
		if !known {
			since, fresh = now, append(fresh, c)
		}
		conditions[i].Since, j.since[c.key()] = since, since
	}
	return fresh
}

// tell logs each of own when it appears and when it clears, and if serving is
// set, the certificates that peers now get.
func (j *journal) tell(s *state, own []Condition, serving bool) {
	log := j.logger(s)
	if serving && s != j.state {
		j.tellServed(log, s)
	}
	if isSource := len(s.feeds) == 1 && s.needsStart; isSource && !slices.Equal(j.cas, s.Trust.CAs) {
		log.Info("Updated CA certificates", "count", len(s.Trust.CAs))
	}
	tellEach(log, without(j.conditions, own), "More conditions have cleared", func(log logr.Logger, c Condition) {
		tellCleared(log, c, own)
	})
	tellEach(log, without(own, j.conditions), "More conditions need attention", func(log logr.Logger, c Condition) {
		j.tellRaised(log, c, s)
	})
	j.state, j.conditions, j.cas = s, own, s.Trust.CAs
}

// without returns the conditions whose keys are not among others.
func without(conditions, others []Condition) (rest []Condition) {
	keys := make(map[key]bool, len(others))
	for _, c := range others {
		keys[c.key()] = true
	}
	for _, c := range conditions {
		if !keys[c.key()] {
			rest = append(rest, c)
		}
	}
	return rest
}

// tellEach tells the first few of each reason, and counts the rest.
func tellEach(log logr.Logger, conditions []Condition, more string, tell func(logr.Logger, Condition)) {
	counts := map[Reason]int{}
	for _, c := range conditions {
		if counts[c.Reason]++; counts[c.Reason] <= maxListed {
			tell(log.WithValues("reason", string(c.Reason), "subject", c.Subject), c)
		}
	}
	for reason, count := range counts {
		if count > maxListed {
			log.Info(more, "reason", string(reason), "count", count-maxListed)
		}
	}
}

func (j *journal) tellRaised(log logr.Logger, c Condition, s *state) {
	// Calls are failing if a required target accepted what was served until now.
	stoppedAccepting := slices.ContainsFunc(s.Verdicts, func(v Verdict) bool {
		isAbout := c.Subject == v.Target || strings.HasSuffix(c.Subject, " of "+v.Target) // one of its entries
		return !v.Accepts && isAbout && slices.Contains(j.state.Verdicts, Verdict{Target: v.Target, Accepts: true})
	})
	switch {
	case c.level == loadError:
		log.Error(c.err, "Could not bring certificates up to date", "stillInService", len(s.listed))
	case c.level == watchError:
		log.Error(c.err, "Certificate changes may be noticed late")
	case stoppedAccepting:
		log.Error(errors.New(c.Message), "A target no longer accepts the certificate")
	default:
		log.Info("Certificates need attention", "warning", c.Message)
	}
}

func tellCleared(log logr.Logger, c Condition, remaining []Condition) {
	switch {
	case slices.ContainsFunc(remaining, func(other Condition) bool { return other.level == c.level }):
		log.Info("A condition has cleared")
	case c.level == loadError:
		log.Info("Certificates are up to date again")
	case c.level == watchError:
		log.Info("Watching for certificate changes again")
	default:
		log.Info("Certificates no longer need attention")
	}
}

func (j *journal) tellServed(log logr.Logger, s *state) {
	winners, served, fresh := s.index.Served(), make(map[*tls.Certificate]bool, len(s.listed)), 0
	for i := range s.listed {
		c := &s.listed[i]
		if served[c.TLS] = winners[c.TLS]; j.served[c.TLS] || !winners[c.TLS] {
			continue
		}
		if fresh++; fresh <= maxListed {
			log, leaf := log, c.Chain[0]
			if !c.Logger.IsZero() {
				log = c.Logger
			}
			log.Info("Updated current TLS certificate", "source", c.Source, "names", trust.List(trust.AltNames(leaf), escape),
				"issuer", escape(leaf.Issuer.String()), "serial", leaf.SerialNumber.Text(16), "notAfter", leaf.NotAfter)
		}
	}
	if removed := len(s.listed) < len(j.state.listed); removed && fresh == 0 || fresh > maxListed {
		log.Info("Updated the set of TLS certificates", "updated", fresh, "inService", len(s.listed))
	}
	j.served = served
}

// escape is for the values of a log line, which the logger quotes.
func escape(text string) string {
	quoted := trust.Quote(text)
	return quoted[1 : len(quoted)-1]
}
