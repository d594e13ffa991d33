package rotation

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/provider"
)

const recentEvents = 10

// A report is the output of status. Its JSON form is API, and has nothing that
// is taken from a key.
type report struct {
	// Status is ok, unchecked or problem, as for check.
	Status     string         `json:"status"`
	Secret     string         `json:"secret"`
	Phase      provider.Phase `json:"phase,omitempty"`
	Since      time.Time      `json:"since,omitzero"`
	Generation int            `json:"generation"`
	Emergency  bool           `json:"emergency"`
	Settle     string         `json:"settle,omitempty"`
	Overlap    string         `json:"overlap,omitempty"`
	// Assumed is set if the Secret does not record the waits, and these are the defaults.
	Assumed bool `json:"assumed,omitempty"`

	Certificates []certificate `json:"certificates,omitempty"`
	Next         []step        `json:"next,omitempty"`
	Requests     []request     `json:"requests,omitempty"`
	Targets      []targetState `json:"targets,omitempty"`
	OtherCAs     []otherCA     `json:"otherCAs,omitempty"`
	// Unverified are the APIServices that call the server, and accept any certificate.
	Unverified []string `json:"unverified,omitempty"`
	Events     []event  `json:"events,omitempty"`

	UnknownAnnotations []string `json:"unknownAnnotations,omitempty"`
	Problems           []string `json:"problems,omitempty"`
	Unchecked          []string `json:"unchecked,omitempty"`

	// seen is what the report was derived from.
	seen observation
}

type certificate struct {
	// Role is signer, previous, next, unrelated, cross or leaf.
	Role      string    `json:"role"`
	SHA256    string    `json:"sha256"`
	Subject   string    `json:"subject"`
	Issuer    string    `json:"issuer"`
	Names     []string  `json:"names,omitempty"`
	NotBefore time.Time `json:"notBefore"`
	NotAfter  time.Time `json:"notAfter"`

	shortName string
}

type targetState struct {
	Object string `json:"object"`
	Behind bool   `json:"behind"`
	// Lacks are the fingerprints of CAs that it should hold, and Keeps of those that it should not.
	Lacks []string `json:"lacks,omitempty"`
	Keeps []string `json:"keeps,omitempty"`
}

// An otherCA is not the Secret's, but is trusted by entries that call the Secret's server.
type otherCA struct {
	SHA256   string    `json:"sha256"`
	Subject  string    `json:"subject"`
	NotAfter time.Time `json:"notAfter"`
	Objects  []string  `json:"objects"`

	shortName string
}

func newReport(seen observation) *report {
	r := &report{
		Secret:             seen.secret.Namespace + "/" + seen.secret.Name,
		Events:             seen.events[max(0, len(seen.events)-recentEvents):],
		UnknownAnnotations: format.UnknownAnnotations(seen.secret.Annotations),
		seen:               seen,
	}
	if seen.damage != nil {
		r.Problems = append(r.Problems, seen.damage.Error())
	} else {
		r.addPhase()
		r.addCertificates()
		for _, h := range seen.holders {
			r.addTarget(h)
			r.addOtherTrust(h)
		}
		r.addRequests()
		r.addSteps()
	}
	for _, err := range seen.listErrs {
		r.Unchecked = append(r.Unchecked, err.Error())
	}
	if seen.eventsErr != nil {
		r.Unchecked = append(r.Unchecked, seen.eventsErr.Error())
	}
	r.Status = statusNames[r.ExitCode()]
	return r
}

var statusNames = map[int]string{command.ExitOK: "ok", command.ExitProblem: "problem", command.ExitUnknown: "unchecked"}

// ExitCode implements [command.Report].
func (r *report) ExitCode() int {
	switch {
	case len(r.Problems) > 0:
		return command.ExitProblem
	case len(r.Unchecked) > 0:
		return command.ExitUnknown
	default:
		return command.ExitOK
	}
}

func (r *report) addPhase() {
	state := r.seen.state
	r.Phase = state.Phase()
	r.Since = state.Since
	r.Generation = state.Generation
	r.Emergency = state.Emergency
	r.Settle = state.Settle.String()
	r.Overlap = state.Overlap.String()
	r.Assumed = state.Assumed
}

func (r *report) addCertificates() {
	state := r.seen.state
	if state.Signer != nil {
		r.addRole("signer", state.Signer.Cert())
	}
	if state.Next != nil {
		r.addRole("next", state.Next.Cert())
	}
	r.addRole("previous", state.Previous...)
	r.addRole("unrelated", state.Unrelated...)
	if state.Cross != nil {
		r.addRole("cross", state.Cross)
	}
	if state.Leaf != nil {
		r.addRole("leaf", state.Leaf.Cert())
	} else {
		r.Problems = append(r.Problems, "tls.crt and tls.key are missing, damaged or not from the signer; a running replica replaces them")
	}
}

func (r *report) addRole(role string, certs ...*x509.Certificate) {
	for _, cert := range certs {
		r.Certificates = append(r.Certificates, certificate{
			Role:      role,
			SHA256:    trust.Fingerprint(cert),
			Subject:   cert.Subject.String(),
			Issuer:    cert.Issuer.String(),
			Names:     trust.AltNames(cert),
			NotBefore: cert.NotBefore,
			NotAfter:  cert.NotAfter,
			shortName: shortName(cert),
		})
	}
}

func shortName(cert *x509.Certificate) string {
	if cert.Subject.CommonName == "" {
		return trust.Name(cert)
	}
	return trust.Quote(cert.Subject.CommonName)
}

func (r *report) addTarget(h holder) {
	if len(h.followers) == 0 {
		return
	}
	t := targetState{Object: h.spec.String()}
	var faults []string
	for _, ca := range h.missingCAs(r.seen.state) {
		t.Lacks = append(t.Lacks, trust.Fingerprint(ca))
		faults = append(faults, "lacks "+shortName(ca))
	}
	for _, ca := range h.retiredCAs(r.seen.state) {
		t.Keeps = append(t.Keeps, trust.Fingerprint(ca))
		faults = append(faults, "still trusts the retired "+shortName(ca))
	}
	if len(faults) > 0 {
		t.Behind = true
		r.Problems = append(r.Problems, t.Object+" "+strings.Join(faults, ", and "))
	}
	r.Targets = append(r.Targets, t)
}

// addOtherTrust notes whom else h would take for the server.
func (r *report) addOtherTrust(h holder) {
	if h.insecure {
		r.Unverified = append(r.Unverified, h.spec.String())
	}
	for _, ca := range h.otherCAs(r.seen.state) {
		fingerprint := trust.Fingerprint(ca)
		i := slices.IndexFunc(r.OtherCAs, func(other otherCA) bool { return other.SHA256 == fingerprint })
		if i < 0 {
			i = len(r.OtherCAs)
			r.OtherCAs = append(r.OtherCAs, otherCA{SHA256: fingerprint, Subject: ca.Subject.String(), NotAfter: ca.NotAfter, shortName: shortName(ca)})
		}
		r.OtherCAs[i].Objects = append(r.OtherCAs[i].Objects, h.spec.String())
	}
}

// trustWarnings say where a key other than the Secret's can pose as the server.
func (r *report) trustWarnings() []string {
	var warnings []string
	for _, ca := range r.OtherCAs {
		warnings = append(warnings, fmt.Sprintf(
			"another CA, %s (SHA-256 %.16s, valid until %s), is trusted for this server by %s. No rotation removes it, so remove it there unless you need it",
			ca.shortName, ca.SHA256, ca.NotAfter.UTC().Format(time.DateOnly), strings.Join(ca.Objects, ", ")))
	}
	for _, object := range r.Unverified {
		warnings = append(warnings, object+" accepts any certificate for this server, an old one too: replace its spec.insecureSkipTLSVerify with a caBundle")
	}
	return warnings
}

// behind names the targets that have not followed the Secret.
func (r *report) behind() []string {
	var objects []string
	for _, t := range r.Targets {
		if t.Behind {
			objects = append(objects, t.Object)
		}
	}
	return objects
}
