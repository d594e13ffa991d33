package provider

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/internal/logging"
	"github.com/livecert/livecert/internal/trust"
)

// maxListed bounds the errors and warnings of one read, so that a lost volume
// of a thousand pairs does not make a thousand-line error.
const maxListed = 16

// news is the part of a snapshot that arose in this provider, not in a child
// that logs it already.
type news struct {
	loadErr, watchErr error
	warnings          []string
	cas               []*x509.Certificate
	watchOnly         bool
}

// A reporter logs each cause once. The publisher's lock guards it.
type reporter struct {
	log logr.Logger
	// inherited stands in if neither an option nor Start's context has a logger.
	inherited logr.Logger
	// muted is set while a composite waits for Start to bring its logger.
	muted bool

	// What has been logged, and is still so.
	told                    news
	loadCauses, watchCauses causes
	served                  map[*tls.Certificate]bool
	inService               int
	snapshot                *Snapshot
}

func (r *reporter) start(ctx context.Context) {
	if r.muted = false; r.log.IsZero() {
		r.log = logr.FromContextOrDiscard(ctx)
	}
}

func (r *reporter) logger() logr.Logger {
	if r.log.IsZero() {
		return logging.Default(r.inherited)
	}
	return r.log
}

// tell logs what is new. Only the outermost provider knows what is served.
func (r *reporter) tell(s *Snapshot, own news, outermost bool) {
	if r.snapshot == nil {
		// Children have logged what they served before they were wrapped.
		r.snapshot, r.served, r.inService = s, s.index.Served(), len(s.Certificates)
	}
	if r.muted {
		return
	}
	log := r.logger()
	if outermost && s != r.snapshot {
		r.tellServed(s)
	}
	if !slices.Equal(r.told.cas, own.cas) {
		log.Info("Updated CA certificates", "count", len(own.cas))
	}
	for _, warning := range own.warnings {
		switch {
		case slices.Contains(r.told.warnings, warning):
		case isNewRefusal(warning, r.snapshot, s):
			log.Error(errors.New(warning), "A target no longer accepts the certificate")
		default:
			log.Info("Certificates need attention", "warning", warning)
		}
	}
	if len(own.warnings) == 0 && len(r.told.warnings) > 0 {
		log.Info("Certificates no longer need attention")
	}
	switch {
	case r.loadCauses.add(own.loadErr):
		if own.watchOnly {
			log.Error(own.loadErr, "Could not bring CA bundles up to date")
		} else {
			log.Error(own.loadErr, "Could not bring certificates up to date", "stillInService", len(s.Certificates))
		}
	case own.loadErr == nil && r.told.loadErr != nil:
		log.Info("Certificates are up to date again")
	}
	switch {
	case r.watchCauses.add(own.watchErr):
		log.Error(own.watchErr, "Certificate changes may be noticed late")
	case own.watchErr == nil && r.told.watchErr != nil:
		log.Info("Watching for certificate changes again")
	}
	r.told, r.snapshot = own, s
}

// isNewRefusal says whether warning is about a required target that accepted
// what was served until now. Calls are failing then.
func isNewRefusal(warning string, before, after *Snapshot) bool {
	return slices.ContainsFunc(after.Verdicts, func(v Verdict) bool {
		return !v.Accepts && strings.Contains(warning, v.Target) && slices.Contains(before.Verdicts, Verdict{Target: v.Target, Accepts: true})
	})
}

func (r *reporter) tellServed(s *Snapshot) {
	served, fresh := s.index.Served(), 0
	for i := range s.Certificates {
		c := &s.Certificates[i]
		if r.served[c.TLS] || !served[c.TLS] {
			continue
		}
		if fresh++; fresh <= maxListed {
			log, leaf := c.log, c.chain[0]
			if log.IsZero() {
				log = r.logger()
			}
			log.Info("Updated current TLS certificate", "source", c.Source, "names", trust.List(trust.AltNames(leaf), escape),
				"issuer", escape(leaf.Issuer.String()), "serial", leaf.SerialNumber.Text(16), "notAfter", leaf.NotAfter)
		}
	}
	if removed := len(s.Certificates) < r.inService; removed && fresh == 0 || fresh > maxListed {
		r.logger().Info("Updated the set of TLS certificates", "updated", fresh, "inService", len(s.Certificates))
	}
	r.served, r.inService = served, len(s.Certificates)
}

// escape is for the values of a log line, which the logger quotes.
func escape(text string) string {
	quoted := trust.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// causes remembers the most recent distinct errors, until a nil one.
type causes []string

func (c *causes) add(err error) (isNew bool) {
	if err == nil {
		*c = nil
		return false
	}
	if slices.Contains(*c, err.Error()) {
		return false
	}
	*c = append((*c)[max(0, len(*c)-maxListed):], err.Error())
	return true
}

// joinErrors leaves a lone error bare, for os.IsNotExist and the like.
func joinErrors(errs ...error) error {
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	switch {
	case len(errs) == 1:
		return errs[0]
	case len(errs) > maxListed:
		errs = append(errs[:maxListed], fmt.Errorf("and %d more errors", len(errs)-maxListed))
	}
	return errors.Join(errs...)
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
