package provider

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/internal/engine/logging"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/trust"
)

var errTargetRefuses = errors.New("its calls to this server fail")

// A changeLog logs what is new in a provider. The engine's lock guards it.
type changeLog struct {
	logger      logr.Logger
	hasChildren bool

	// state and conditions are what was logged last.
	state      *state
	conditions []Condition
	// firstChoice is the certificate that a client with no name got then.
	firstChoice *tls.Certificate
}

// newChangeLog takes the certificates of first as known, since the children have logged them.
func newChangeLog(config engineConfig, first *state) changeLog {
	firstChoice, _ := first.index.ForClientHello(nil)
	return changeLog{logger: config.logger, hasChildren: len(config.children) > 0, state: first, firstChoice: firstChoice}
}

// useLoggerOf takes the logger of ctx, unless the provider has its own.
func (l *changeLog) useLoggerOf(ctx context.Context) {
	if l.logger.IsZero() {
		l.logger = logr.FromContextOrDiscard(ctx)
	}
}

// logChanges logs what has changed in service, and each of the provider's own
// conditions that has appeared or cleared. Its children log theirs.
func (l *changeLog) logChanges(s *state, own result) {
	log := logging.Default(l.logger)
	if l.hasChildren {
		l.logSwitch(log, s)
	} else if s != l.state {
		l.logLoaded(log, s)
	}
	l.logRefusals(log, own.verdicts)

	cleared := conditionsNotIn(l.conditions, own.conditions)
	logFirstFew(log, cleared, "More conditions have cleared", func(log logr.Logger, c Condition) {
		logCleared(log, c, own.conditions)
	})
	raised := conditionsNotIn(own.conditions, l.conditions)
	logFirstFew(log, raised, "More conditions need attention", func(log logr.Logger, c Condition) {
		logRaised(log, c, len(s.Certs))
	})
	l.state = s
	l.conditions = own.conditions
}

// logLoaded logs the certificates and CAs that a source has put in service.
func (l *changeLog) logLoaded(log logr.Logger, s *state) {
	known := make(map[*tls.Certificate]bool, len(l.state.Certs))
	for i := range l.state.Certs {
		known[l.state.Certs[i].TLS] = true
	}
	updated := 0
	for i := range s.Certs {
		if known[s.Certs[i].TLS] {
			continue
		}
		updated++
		if updated <= serving.MaxListed {
			logCertificate(log, "Updated current TLS certificate", &s.Certs[i])
		}
	}
	onlyRemoved := updated == 0 && len(s.Certs) < len(l.state.Certs)
	if onlyRemoved || updated > serving.MaxListed {
		log.Info("Updated the set of TLS certificates", "updated", updated, "inService", len(s.Certs))
	}
	if !slices.Equal(l.state.Trust.CAs, s.Trust.CAs) {
		log.Info("Updated CA certificates", "count", len(s.Trust.CAs))
	} else if l.state.Trust.CRLs != s.Trust.CRLs {
		log.Info("Updated revocation lists")
	}
}

// logSwitch logs when a provider with children has another first choice. Time
// alone can cause that, so it looks even if the state is the same.
func (l *changeLog) logSwitch(log logr.Logger, s *state) {
	choice, _ := s.index.ForClientHello(nil)
	if choice != nil && choice != l.firstChoice {
		i := slices.IndexFunc(s.Certs, func(cert serving.Cert) bool { return cert.TLS == choice })
		logCertificate(log, "Switched to another TLS certificate", &s.Certs[i])
	}
	l.firstChoice = choice
}

// logRefusals logs an error for each required target that accepted what was served until now.
func (l *changeLog) logRefusals(log logr.Logger, verdicts []Verdict) {
	var accepted map[string]bool
	for _, verdict := range verdicts {
		if verdict.Accepts {
			continue
		}
		if accepted == nil {
			accepted = requiredAndAccepting(l.state.verdicts)
		}
		if accepted[verdict.Target] {
			log.Error(errTargetRefuses, "A target no longer accepts the certificate", "target", verdict.Target)
		}
	}
}

func requiredAndAccepting(verdicts []Verdict) map[string]bool {
	targets := map[string]bool{}
	for _, verdict := range verdicts {
		if verdict.Accepts && !verdict.Optional {
			targets[verdict.Target] = true
		}
	}
	return targets
}

func conditionsNotIn(conditions, others []Condition) []Condition {
	keys := make(map[conditionKey]bool, len(others))
	for _, c := range others {
		keys[c.key()] = true
	}
	return slices.DeleteFunc(slices.Clone(conditions), func(c Condition) bool { return keys[c.key()] })
}

// logFirstFew logs the first few conditions of each reason, and then a line with the count of the rest.
func logFirstFew(log logr.Logger, conditions []Condition, moreMessage string, logOne func(logr.Logger, Condition)) {
	counts := map[Reason]int{}
	for _, c := range conditions {
		counts[c.Reason]++
		if counts[c.Reason] <= serving.MaxListed {
			logOne(log.WithValues("reason", string(c.Reason), "subject", c.Subject), c)
		}
	}
	for reason, count := range counts {
		if count > serving.MaxListed {
			log.Info(moreMessage, "reason", string(reason), "count", count-serving.MaxListed)
		}
	}
}

func logRaised(log logr.Logger, c Condition, inService int) {
	switch c.kind() {
	case kindLoadError:
		log.Error(c.Err, "Could not bring certificates up to date", "stillInService", inService)
	case kindWatchError:
		log.Error(c.Err, "Certificate changes may be noticed late")
	case kindWarning:
		log.Info("Certificates need attention", "warning", c.Message)
	}
}

func logCleared(log logr.Logger, c Condition, remaining []Condition) {
	if slices.ContainsFunc(remaining, func(other Condition) bool { return other.kind() == c.kind() }) {
		log.Info("A condition has cleared")
		return
	}
	switch c.kind() {
	case kindLoadError:
		log.Info("Certificates are up to date again")
	case kindWatchError:
		log.Info("Watching for certificate changes again")
	case kindWarning:
		log.Info("Certificates no longer need attention")
	}
}

func logCertificate(log logr.Logger, message string, cert *serving.Cert) {
	leaf := cert.Chain[0]
	log.Info(message,
		"source", cert.Source,
		"names", trust.List(trust.AltNames(leaf), escapeForLog),
		"issuer", escapeForLog(leaf.Issuer.String()),
		"serial", leaf.SerialNumber.Text(16),
		"notAfter", leaf.NotAfter)
}

// escapeForLog keeps a certificate's text from acting on a terminal. It leaves
// the quotes to the logger.
func escapeForLog(text string) string {
	quoted := trust.Quote(text)
	return quoted[1 : len(quoted)-1]
}
