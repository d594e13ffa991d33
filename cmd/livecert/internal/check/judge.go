package check

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
)

// A judge builds the result of one entry from what its endpoints answered.
type judge struct {
	entry    entry
	resolved resolution
	answers  map[endpoint]answer
	now      time.Time
	// client is the entry as the verifier sees it.
	client trust.Entry

	result result
	// replicas are the endpoints that presented a certificate of the entry's own server.
	replicas []endpointResult
}

func judgeEntry(e entry, resolved resolution, answers map[endpoint]answer, now time.Time) result {
	j := judge{
		entry:    e,
		resolved: resolved,
		answers:  answers,
		now:      now,
		client:   trust.Entry{Host: e.Host, Bundle: trust.ParseBundle(e.Data)},
		result:   result{Object: e.object.String(), Entry: e.Name, Server: serverOf(e).String(), Fails: "closed"},
	}
	if e.FailOpen {
		j.result.Fails = "open"
	}
	if !e.IsCalled() {
		j.result.note("It is never called, since " + e.NeverCalled + ".")
	}
	j.add(e.findings, e.notes)
	if e.callsAPIServer() {
		return j.result
	}

	j.add(resolved.findings, resolved.notes)
	if !e.available {
		j.add(resolved.routeFindings, resolved.routeNotes)
	}
	for _, ep := range resolved.endpoints {
		j.addEndpoint(ep)
	}
	if !e.insecure {
		j.blameStaleReplicas()
		j.result.add(replicasDiffer(j.replicas)...)
		j.addBundleFindings()
	}
	return j.result
}

func (j *judge) add(findings []finding, notes []string) {
	j.result.add(j.entry.qualify(findings...)...)
	j.result.note(notes...)
}

func (j *judge) addEndpoint(ep endpoint) {
	a := j.answers[ep]
	served := endpointResult{Name: ep.String()}
	var findings []finding
	switch {
	case a.chain == nil:
		findings = []finding{j.explainFailure(a)}
	case j.entry.insecure:
		served.Certificate = describe(a.chain[0])
		served.unverified = true
	case j.isAnotherServer(a.chain):
		served.Certificate = describe(a.chain[0])
		findings = []finding{j.explainAnotherServer(a)}
	default:
		served, findings = judgeChain(served.Name, a.chain, j.client, j.now)
		j.replicas = append(j.replicas, served)
	}
	j.result.addEndpoint(served, j.entry.qualify(findings...)...)
	j.result.note(a.note)
	if a.wantsCertificate && !j.entry.aggregated {
		j.result.note("The server asks for a client certificate. Whether it needs one, and whether the API server has one for it, was not seen.")
	}
}

// explainFailure is for an endpoint that presented no certificate. Its text has
// nothing of the single pod, so that replicas with the same fault share a finding.
func (j *judge) explainFailure(a answer) finding {
	anotherAnswers := slices.ContainsFunc(j.resolved.endpoints, func(ep endpoint) bool { return j.answers[ep].listening })
	f := a.failure
	switch {
	case a.refused && anotherAnswers:
		f.Status = problem
		f.Cause = "connection-refused"
		f.Problem = a.place + " refuses the connection, while another endpoint answers"
		f.Cure = "make the readiness probe cover that port, and " + j.resolved.wrongPlaceCure
	case a.refused:
		// The finding stays unchecked, because the fault may lie on the way from
		// this machine, which the API server does not take.
		f.Problem = "nothing listens on " + a.place + " (connection refused)"
		f.Cure = j.resolved.wrongPlaceCure + "; " + f.Cure
	case a.listening:
		f.Cure = "check that " + a.place + " serves TLS 1.2 or later, and that the server has loaded a certificate and its key; or " + j.resolved.wrongPlaceCure
	}
	return f
}

// isAnotherServer says whether neither the name nor the CA of a chain fits the
// entry. Reissuing that certificate would be the wrong cure.
func (j *judge) isAnotherServer(chain []*x509.Certificate) bool {
	_, err := trust.Verify(chain, j.client, j.now)
	if err == nil || findingOf(err).Cause != trust.HostNotCovered {
		return false
	}
	return len(trust.PathsAtAnyTime(chain, "", j.client.Bundle.CAs())) == 0
}

func (j *judge) explainAnotherServer(a answer) finding {
	leaf := a.chain[0]
	holder := trust.Name(leaf)
	if names := trust.AltNames(leaf); len(names) > 0 {
		holder = trust.List(names, trust.Quote)
	}
	return finding{
		Status: problem,
		Cause:  trust.HostNotCovered,
		Problem: fmt.Sprintf("another server answers at %s: its certificate is for %s, not %s, and the bundle lacks its issuer %s",
			a.place, holder, trust.Quote(j.client.Host), trust.Quote(leaf.Issuer.String())),
		Cure: j.resolved.wrongPlaceCure,
	}
}

// blameStaleReplicas changes the cure for refused replicas if others are accepted.
// The verifier's own cure, to trust their CA, would bring a leaked CA back after
// an emergency rotation.
func (j *judge) blameStaleReplicas() {
	if !slices.ContainsFunc(j.replicas, endpointResult.accepted) {
		return
	}
	isRefusedReplica := func(name string) bool {
		return slices.ContainsFunc(j.replicas, func(e endpointResult) bool { return e.Name == name && !e.accepted() })
	}
	for i := range j.result.Findings {
		f := &j.result.Findings[i]
		if !slices.ContainsFunc(f.Endpoints, isRefusedReplica) {
			continue
		}
		f.Cure = fmt.Sprintf("refresh or restart %s, since other replicas are accepted. Only if that does not help: %s",
			few(f.Endpoints), f.Cure)
		if f.Cause == trust.UnknownAuthority {
			f.Cure += "; never add a CA that was retired"
		}
	}
}

// addBundleFindings adds what is wrong with the bundle itself. The verifier judges
// the bundle too, but only beside a chain, and it gives only the first cause.
func (j *judge) addBundleFindings() {
	if !slices.ContainsFunc(j.result.Endpoints, endpointResult.accepted) {
		f, unusable := explainUnusableBundle(j.entry, j.client.Bundle, j.now)
		if unusable && !j.result.hasCause(f.Cause) {
			j.result.add(j.entry.qualify(f)...)
		}
	}
	j.result.add(caBundleWarnings(j.entry.Data, j.client.Bundle)...)
}

// replicasDiffer warns if the replicas do not all serve the same certificate.
func replicasDiffer(replicas []endpointResult) []finding {
	var leaves []certificate
	servedBy := map[string][]string{}
	for _, e := range replicas {
		digest := e.Certificate.SHA256
		if servedBy[digest] == nil {
			leaves = append(leaves, *e.Certificate)
		}
		servedBy[digest] = append(servedBy[digest], e.Name)
	}
	if len(leaves) < 2 {
		return nil
	}
	var groups []string
	for _, leaf := range leaves {
		groups = append(groups, fmt.Sprintf("%.8s until %s on %s", leaf.SHA256, leaf.NotAfter.UTC().Format(time.DateOnly), few(servedBy[leaf.SHA256])))
	}
	return []finding{{
		Status:  warning,
		Cause:   "replicas-differ",
		Problem: "the replicas serve different certificates: " + few(groups),
		Cure:    "unless a renewal is under way or each has its own, restart the stale pods and make them reload their certificate",
	}}
}
