package check

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// explainUnusableBundle says why a bundle can verify no certificate at all, which
// takes no handshake to know.
func explainUnusableBundle(e entry, bundle trust.Bundle, now time.Time) (f finding, unusable bool) {
	cas := bundle.CAs()
	if len(cas) == 0 {
		const cure = "inject the server's CA"
		if len(e.Data) > 0 {
			return finding{Status: problem, Cause: trust.JunkBundle, Problem: "the bundle holds no PEM certificate", Cure: cure}, true
		}
		// An empty bundle stands for the system roots. Those may verify a URL's host, but never a Service's.
		return finding{Status: problem, Cause: trust.EmptyBundle, Problem: "the bundle is empty", Cure: cure}, e.Service != nil
	}
	if slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return trust.OutOfDate(ca, now) == "" }) {
		return finding{}, false
	}
	dates := trust.List(cas, func(ca *x509.Certificate) string { return trust.Name(ca) + " " + trust.OutOfDate(ca, now) })
	if slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return now.Before(ca.NotBefore) }) {
		return finding{Status: problem, Cause: trust.NotYetValid, Problem: "no CA of the bundle is valid now: " + dates, Cure: "wait, or correct the issuer's clock"}, true
	}
	return finding{Status: problem, Cause: trust.Expired, Problem: "every CA of the bundle has expired: " + dates, Cure: "renew the CA, and inject it"}, true
}

const serviceCACure = `asks OpenShift's service-ca for its CA: check that the value is "true", and that the operator runs in openshift-service-ca`

// injectors are the annotations by which an object asks another program for its
// bundle. Those of cert-manager are in the order in which cainjector tries them.
var injectors = []struct{ annotation, cure string }{
	{"cert-manager.io/inject-ca-from-secret", "asks cainjector for the ca.crt of that Secret: check that the Secret has one, " +
		"that it is annotated cert-manager.io/allow-direct-injection=true, and that cainjector runs"},
	{"cert-manager.io/inject-ca-from", "asks cainjector for the CA of that Certificate: check that the Certificate exists and is ready, " +
		"that its Secret has a ca.crt, and that cainjector runs"},
	{"cert-manager.io/inject-apiserver-ca", `asks cainjector for the API server's own CA: check that the value is "true", and that cainjector runs`},
	{"service.beta.openshift.io/inject-cabundle", serviceCACure},
	{"service.alpha.openshift.io/inject-cabundle", serviceCACure},
}

// injectorCure is the cure for a bundle that an injector should have filled. It
// is empty if the object asks none.
func injectorCure(annotations map[string]string) string {
	for _, injector := range injectors {
		if value, ok := annotations[injector.annotation]; ok {
			return fmt.Sprintf("the annotation %s=%s %s", injector.annotation, trust.Quote(value), injector.cure)
		}
	}
	return ""
}

// caBundleWarnings are about the form of an entry's bundle.
func caBundleWarnings(data []byte, strict trust.Bundle) []finding {
	if len(data) == 0 {
		return nil
	}
	cas, skipped, err := pemread.Bundle(pemread.Input{Name: "caBundle", Data: data})
	if err != nil {
		skipped = []error{err}
	}
	return bundleWarnings("caBundle", cas, skipped, strict)
}

// bundleWarnings compares what livecert's lenient reader found in a bundle with
// what the API server finds. The difference often explains an unknown authority.
func bundleWarnings(name string, cas []*x509.Certificate, skipped []error, strict trust.Bundle) []finding {
	var findings []finding
	for _, err := range skipped {
		findings = append(findings, readerFinding(warning, "bundle-content", err))
	}
	if unread := trust.Without(cas, strict.CAs()); len(unread) > 0 {
		findings = append(findings, finding{
			Status:  warning,
			Cause:   "bundle-format",
			Problem: fmt.Sprintf("%s holds %s in a form that the API server does not read", name, trust.Quote(unread[0].Subject.String())),
			Cure:    curePlainPEM,
		})
	}
	return findings
}

const curePlainPEM = "save it as plain PEM, with no byte-order mark or indentation, and each BEGIN and END marker on a line of its own"

// readerFinding splits an error of pemread into the problem and its cure.
func readerFinding(s status, cause trust.Cause, err error) finding {
	problem, cure, _ := strings.Cut(err.Error(), "; ")
	return finding{Status: s, Cause: cause, Problem: problem, Cure: cure}
}
