package check

import (
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
)

// judgeChain asks the verifier that Guard and the rotator use. For an accepted
// chain it warns of what expires soon.
func judgeChain(name string, chain []*x509.Certificate, client trust.Entry, now time.Time) (endpointResult, []finding) {
	served := endpointResult{Name: name, Certificate: describe(chain[0])}
	paths, err := trust.Verify(chain, client, now)
	if err != nil {
		return served, []finding{findingOf(err)}
	}
	served.AcceptedUntil = paths.FirstToExpire().NotAfter

	// Nothing is amiss while one path has time left, as when a bundle has an old CA and its successor.
	var findings []finding
	for _, path := range paths {
		findings = expiring(path, now)
		if len(findings) == 0 {
			break
		}
	}
	return served, findings
}

// findingOf turns an error of [trust.Verify] into a problem.
func findingOf(err error) finding {
	var refusal *trust.Refusal
	if !errors.As(err, &refusal) {
		return finding{Status: problem, Cause: trust.InvalidChain, Problem: err.Error(), Cure: "have it reissued"}
	}
	return finding{Status: problem, Cause: refusal.Cause, Problem: refusal.Problem, Cure: refusal.Cure}
}

func describe(leaf *x509.Certificate) *certificate {
	return &certificate{Subject: leaf.Subject.String(), Issuer: leaf.Issuer.String(), NotAfter: leaf.NotAfter, SHA256: trust.Fingerprint(leaf)}
}

// expiring warns of each certificate of a verified path whose renewal is clearly late.
func expiring(path []*x509.Certificate, now time.Time) []finding {
	var findings []finding
	for i, cert := range path {
		if now.Before(trust.OverdueAt(cert)) {
			continue
		}
		f := finding{Status: warning, Cause: "expiring"}
		expiry := fmt.Sprintf("%s expires soon, at %s", trust.Quote(cert.Subject.String()), trust.Date(cert.NotAfter))
		switch i {
		case 0:
			f.Problem = "the certificate " + expiry
			f.Cure = "renew it, and find out why its issuer has not"
		case len(path) - 1:
			f.Problem = "the CA " + expiry
			f.Cure = "renew the CA, and inject it"
		default:
			f.Problem = "the intermediate " + expiry
			f.Cure = "have the certificate reissued with a newer chain"
		}
		findings = append(findings, f)
	}
	return findings
}
