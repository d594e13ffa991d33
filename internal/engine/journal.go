package engine

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"time"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/internal/engine/logging"
	"github.com/livecert/livecert/internal/pki/trust"
)

var errRefused = errors.New("its calls to this server fail")

// A journal logs what is new in a provider. The engine's lock guards it.
type journal struct {
	log logr.Logger
	// composite is set if the provider has children, which log what they load.
	composite bool
	// since dates the provider's own conditions.
	since map[key]time.Time

	// What has been logged, and is still so.
	state      *state
	conditions []Condition
	choice     *tls.Certificate
}

// begin takes what is served as known, since the children have logged it.
func (j *journal) begin(s *state) {
	j.state = s
	j.choice, _ = s.index.ForClientHello(nil)
}

func (j *journal) useLoggerOf(ctx context.Context) {
	if j.log.IsZero() {
		j.log = logr.FromContextOrDiscard(ctx)
	}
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

// tell logs each of own when it appears and when it clears, and what has changed in service.
func (j *journal) tell(s *state, own []Condition) {
	log := logging.Default(j.log)
	if j.composite {
		j.tellSwitched(log, s)
	} else if s != j.state {
		j.tellLoaded(log, s)
	}
	for _, v := range s.Verdicts {
		if !v.Accepts && slices.Contains(j.state.Verdicts, Verdict{Target: v.Target, Accepts: true}) && slices.Contains(s.ownVerdicts, v) {
			log.Error(errRefused, "A target no longer accepts the certificate", "target", v.Target)
		}
	}
	tellEach(log, without(j.conditions, own), "More conditions have cleared", func(log logr.Logger, c Condition) {
		tellCleared(log, c, own)
	})
	tellEach(log, without(own, j.conditions), "More conditions need attention", func(log logr.Logger, c Condition) {
		j.tellRaised(log, c, s)
	})
	j.state, j.conditions = s, own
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
	switch {
	case c.level == loadError:
		log.Error(c.err, "Could not bring certificates up to date", "stillInService", len(s.Certs))
	case c.level == watchError:
		log.Error(c.err, "Certificate changes may be noticed late")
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

func (j *journal) tellLoaded(log logr.Logger, s *state) {
	known := make(map[*tls.Certificate]bool, len(j.state.Certs))
	for _, c := range j.state.Certs {
		known[c.TLS] = true
	}
	fresh := 0
	for _, c := range s.Certs {
		if known[c.TLS] {
			continue
		}
		if fresh++; fresh <= maxListed {
			tellCertificate(log, "Updated current TLS certificate", c)
		}
	}
	if removed := len(s.Certs) < len(j.state.Certs); removed && fresh == 0 || fresh > maxListed {
		log.Info("Updated the set of TLS certificates", "updated", fresh, "inService", len(s.Certs))
	}
	if !slices.Equal(j.state.Trust.CAs, s.Trust.CAs) {
		log.Info("Updated CA certificates", "count", len(s.Trust.CAs))
	}
}

func (j *journal) tellSwitched(log logr.Logger, s *state) {
	choice, _ := s.index.ForClientHello(nil)
	if choice != nil && choice != j.choice {
		i := slices.IndexFunc(s.Certs, func(c Cert) bool { return c.TLS == choice })
		tellCertificate(log, "Switched to another TLS certificate", s.Certs[i])
	}
	j.choice = choice
}

func tellCertificate(log logr.Logger, message string, c Cert) {
	leaf := c.Chain[0]
	log.Info(message, "source", c.Source, "names", trust.List(trust.AltNames(leaf), escape),
		"issuer", escape(leaf.Issuer.String()), "serial", leaf.SerialNumber.Text(16), "notAfter", leaf.NotAfter)
}

// escape is for the values of a log line, which the logger quotes.
func escape(text string) string {
	quoted := trust.Quote(text)
	return quoted[1 : len(quoted)-1]
}
