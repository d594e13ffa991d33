package check

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/pki/trust"
)

func judgeEntry(e entry, found resolution, answers map[endpoint]answer, now time.Time) result {
	r := result{Object: e.object.String(), Entry: e.Name, Server: serverOf(e).String(), Fails: "closed"}
	if e.FailOpen {
		r.Fails = "open"
	}
	r.note(e.neverCalled)
	r.note(e.notes...)
	r.add(e.qualify(e.findings...)...)
	if e.callsAPIServer() {
		return r
	}
	r.note(found.notes...)
	r.add(e.qualify(found.findings...)...)
	if !e.available {
		r.note(found.routeNotes...)
		r.add(e.qualify(found.routeFindings...)...)
	}

	j := judge{e, trust.Entry{Host: e.Host, Bundle: trust.ParseBundle(e.Data)}, found.redirect, now}
	someAnswer := slices.ContainsFunc(found.endpoints, func(ep endpoint) bool { return answers[ep].spoke })
	var replicas []endpointResult
	for _, ep := range found.endpoints {
		a := answers[ep]
		served, findings, replica := j.endpoint(ep, a, someAnswer)
		r.addEndpoint(served, e.qualify(findings...)...)
		if replica {
			replicas = append(replicas, served)
		}
		r.note(a.note)
		if a.wantsCertificate && !e.aggregated {
			r.note("The server asks for a client certificate. Whether it needs one, and whether the API server has one for it, was not seen.")
		}
	}
	if e.insecure {
		return r
	}
	r.add(replicasDiffer(replicas)...)
	// The verifier has judged the bundle along with any chain, but gives only the first cause.
	if !slices.ContainsFunc(r.Endpoints, endpointResult.accepted) {
		for _, f := range hopeless(e, j.client.Bundle, now) {
			if !slices.ContainsFunc(r.Findings, func(g finding) bool { return g.Cause == f.Cause }) {
				r.add(e.qualify(f)...)
			}
		}
	}
	r.add(caBundleWarnings(e.Data, j.client.Bundle)...)
	return r
}

// A judge weighs the answers of one entry's endpoints.
type judge struct {
	entry  entry
	client trust.Entry
	// redirect is the cure for an entry that leads to the wrong place.
	redirect string
	now      time.Time
}

// endpoint also says whether a replica of the entry's server presented a certificate.
func (j judge) endpoint(ep endpoint, a answer, someAnswer bool) (served endpointResult, findings []finding, replica bool) {
	served.Name = ep.String()
	switch {
	case a.refused && someAnswer:
		// Alone, that could be a fault of the way from here, which the API server does not take.
		return served, []finding{{
			Status: problem, Cause: "connection-refused", Problem: a.place + " refuses the connection, while another endpoint answers: " + a.failure.Problem,
			Cure: "make the readiness probe cover that port, and " + j.redirect,
		}}, false
	case a.chain == nil && a.spoke:
		a.failure.Cure = "check that " + a.place + " serves TLS 1.2 or later, and that the server has loaded a certificate and its key; or " + j.redirect
		fallthrough
	case a.chain == nil:
		return served, []finding{a.failure}, false
	case j.entry.insecure:
		served.Certificate, served.unverified = describe(a.chain[0]), true
		return served, nil, true
	}
	served, findings = judgeChain(served.Name, a.chain, j.client, j.now)
	if served.accepted() || findings[0].Cause != string(trust.HostNotCovered) || j.signedByBundle(a.chain) {
		return served, findings, true
	}
	leaf := a.chain[0]
	findings[0].Problem = fmt.Sprintf("another server answers at %s: its certificate is for %s, not %s, and the bundle lacks its issuer %s",
		a.place, cmp.Or(namesOf(leaf), trust.Name(leaf)), trust.Quote(j.client.Host), trust.Quote(leaf.Issuer.String()))
	findings[0].Cure = j.redirect
	return served, findings, false
}

func (j judge) signedByBundle(chain []*x509.Certificate) bool {
	return len(trust.PathsAtAnyTime(chain, "", j.client.Bundle.CAs())) > 0
}

func namesOf(leaf *x509.Certificate) string {
	if names := trust.AltNames(leaf); len(names) > 0 {
		return trust.List(names, trust.Quote)
	}
	return ""
}

func describe(leaf *x509.Certificate) *certificate {
	return &certificate{Subject: leaf.Subject.String(), Issuer: leaf.Issuer.String(), NotAfter: leaf.NotAfter, SHA256: fmt.Sprintf("%x", sha256.Sum256(leaf.Raw))}
}

// judgeChain asks the verifier, and for an accepted chain looks ahead.
func judgeChain(name string, chain []*x509.Certificate, client trust.Entry, now time.Time) (endpointResult, []finding) {
	served := endpointResult{Name: name, Certificate: describe(chain[0])}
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

func replicasDiffer(replicas []endpointResult) []finding {
	var leaves []certificate
	names := map[string][]string{}
	for _, e := range replicas {
		digest := e.Certificate.SHA256
		if names[digest] == nil {
			leaves = append(leaves, *e.Certificate)
		}
		names[digest] = append(names[digest], e.Name)
	}
	if len(leaves) < 2 {
		return nil
	}
	var groups []string
	for _, leaf := range leaves {
		groups = append(groups, fmt.Sprintf("%.8s until %s on %s", leaf.SHA256, leaf.NotAfter.UTC().Format(time.DateOnly), few(names[leaf.SHA256])))
	}
	return []finding{{
		Status: warning, Cause: "replicas-differ", Problem: "the replicas serve different certificates: " + few(groups),
		Cure: "unless a renewal is under way or each has its own, restart the stale pods and make them reload their certificate",
	}}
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
