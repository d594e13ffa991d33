package check

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/pemread"
	"github.com/livecert/livecert/internal/trust"
)

func judgeEntry(e entry, found resolution, answers map[endpoint]answer, now time.Time) result {
	r := result{Object: e.object.String(), Entry: e.Name, Server: serverOf(e.Slot).String(), Fails: "closed"}
	if e.FailOpen {
		r.Fails = "open"
	}
	r.add(found.findings...)
	client := trust.Entry{Host: e.Host, Bundle: trust.ParseBundle(e.Data)}
	var leaves []string
	for _, ep := range found.endpoints {
		a := answers[ep]
		if a.chain == nil {
			r.addEndpoint(endpointResult{Name: ep.String()}, a.failure)
			continue
		}
		served, findings := judgeChain(ep.String(), a.chain, client, now)
		r.addEndpoint(served, findings...)
		if !slices.Contains(leaves, served.Certificate.SHA256) {
			leaves = append(leaves, served.Certificate.SHA256)
		}
	}
	if len(leaves) > 1 {
		r.add(replicasDiffer(leaves, r.Endpoints))
	}

	// The verifier has judged the bundle along with any chain.
	switch unusable := len(leaves) == 0 && len(client.Bundle.CAs()) == 0; {
	case unusable && len(e.Data) > 0:
		r.add(finding{Status: problem, Cause: string(trust.JunkBundle), Problem: "the bundle holds no PEM certificate", Cure: "inject the server's CA"})
	case unusable && e.Service != nil:
		r.add(finding{Status: problem, Cause: string(trust.EmptyBundle), Problem: "the bundle is empty", Cure: "inject the server's CA"})
	}
	if len(e.Data) > 0 {
		cas, skipped, err := pemread.Bundle(pemread.Input{Name: "caBundle", Data: e.Data})
		if err != nil {
			skipped = []error{err}
		}
		r.add(bundleWarnings("caBundle", cas, skipped, client.Bundle)...)
	}
	return r
}

// judgeChain asks the verifier, and for an accepted chain looks ahead.
func judgeChain(name string, chain []*x509.Certificate, client trust.Entry, now time.Time) (endpointResult, []finding) {
	leaf := chain[0]
	served := endpointResult{Name: name, Certificate: &certificate{
		Subject: leaf.Subject.String(), Issuer: leaf.Issuer.String(), NotAfter: leaf.NotAfter, SHA256: fmt.Sprintf("%x", sha256.Sum256(leaf.Raw)),
	}}
	paths, err := trust.Verify(chain, client, now)
	if err != nil {
		refusal := &trust.Refusal{Cause: trust.InvalidChain, Problem: err.Error()}
		errors.As(err, &refusal)
		return served, []finding{{Status: problem, Cause: string(refusal.Cause), Problem: refusal.Problem, Cure: refusal.Cure}}
	}
	served.AcceptedUntil = paths.FirstToExpire().NotAfter

	// Nothing is amiss while one path has time left, as when a bundle has an old CA and its successor.
	var findings []finding
	for _, path := range paths {
		if findings = expiring(path, now); findings == nil {
			break
		}
	}
	return served, findings
}

func expiring(path []*x509.Certificate, now time.Time) (findings []finding) {
	for i, cert := range path {
		role, cure := "the intermediate", "have the certificate reissued with a newer chain"
		switch i {
		case 0:
			role, cure = "the certificate", "renew it, and find out why its issuer has not"
		case len(path) - 1:
			role, cure = "the CA", "renew the CA, and inject it"
		}
		if !now.Before(trust.OverdueAt(cert)) {
			findings = append(findings, finding{
				Status: warning, Cause: "expiring", Cure: cure,
				Problem: fmt.Sprintf("%s %s expires soon, at %s", role, trust.Quote(cert.Subject.String()), cert.NotAfter.UTC().Format(time.RFC3339)),
			})
		}
	}
	return findings
}

func replicasDiffer(leaves []string, endpoints []endpointResult) finding {
	var groups []string
	for _, leaf := range leaves {
		var names []string
		var notAfter time.Time
		for _, e := range endpoints {
			if e.Certificate != nil && e.Certificate.SHA256 == leaf {
				names, notAfter = append(names, e.Name), e.Certificate.NotAfter
			}
		}
		groups = append(groups, fmt.Sprintf("%.8s until %s on %s", leaf, notAfter.UTC().Format(time.DateOnly), few(names)))
	}
	return finding{
		Status: warning, Cause: "replicas-differ", Problem: "the replicas serve different certificates: " + few(groups),
		Cure: "unless a renewal is under way or each has its own, restart the stale pods and make them reload their certificate",
	}
}

// bundleWarnings takes what the forgiving reader made of a bundle, which often
// tells why the API server finds less in it.
func bundleWarnings(name string, cas []*x509.Certificate, skipped []error, strict trust.Bundle) (findings []finding) {
	for _, err := range skipped {
		findings = append(findings, readerFinding(warning, "bundle-content", err))
	}
	for _, ca := range cas {
		if !slices.ContainsFunc(strict.CAs(), ca.Equal) {
			return append(findings, finding{
				Status: warning, Cause: "bundle-format", Problem: fmt.Sprintf("%s holds %s in a form that the API server does not read", name, trust.Quote(ca.Subject.String())),
				Cure: curePlainPEM,
			})
		}
	}
	return findings
}

const curePlainPEM = "save it as plain PEM, with no byte-order mark or indentation, and each BEGIN and END marker on a line of its own"

// readerFinding splits an error of pemread into its cause and its cure.
func readerFinding(s status, cause string, err error) finding {
	problem, cure, _ := strings.Cut(err.Error(), "; ")
	return finding{Status: s, Cause: cause, Problem: problem, Cure: cure}
}

// notChecked has cures of its own for a denial and a timeout.
func notChecked(err error, cure string) finding {
	f := finding{Status: unchecked, Cause: "unreachable", Problem: err.Error(), Cure: cure}
	var network net.Error
	switch {
	case apierrors.IsForbidden(err), apierrors.IsUnauthorized(err):
		f.Cause, f.Cure = "denied", "log in as a user who may do that; docs/check.md has the RBAC"
	case apierrors.IsNotFound(err):
		f.Cause = "not-found"
	case errors.Is(err, context.DeadlineExceeded):
		f.Problem = "no answer within the timeout"
		fallthrough
	case apierrors.IsTimeout(err), errors.As(err, &network) && network.Timeout():
		f.Cause, f.Cure = "timeout", "raise --timeout, or "+cure
	}
	return f
}
