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

// hopeless returns why a bundle can verify no certificate, which takes no handshake to know.
func hopeless(e entry, bundle trust.Bundle, now time.Time) []finding {
	cas := bundle.CAs()
	dates := trust.List(cas, func(ca *x509.Certificate) string { return trust.Name(ca) + " " + trust.OutOfDate(ca, now) })
	f := finding{Status: problem, Cure: "inject the server's CA"}
	switch {
	case len(cas) == 0 && len(e.Data) > 0:
		f.Cause, f.Problem = string(trust.JunkBundle), "the bundle holds no PEM certificate"
	case len(cas) == 0 && e.Service != nil: // No public CA signs a Service's name.
		f.Cause, f.Problem = string(trust.EmptyBundle), "the bundle is empty"
	case len(cas) == 0, slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return trust.OutOfDate(ca, now) == "" }):
		return nil
	case slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return now.Before(ca.NotBefore) }):
		f.Cause, f.Problem, f.Cure = string(trust.NotYetValid), "no CA of the bundle is valid now: "+dates, "wait, or correct the issuer's clock"
	default:
		f.Cause, f.Problem, f.Cure = string(trust.Expired), "every CA of the bundle has expired: "+dates, "renew the CA, and inject it"
	}
	return []finding{f}
}

// injectorCure names the injector that an object asks for, if any. Their order is cainjector's.
func injectorCure(annotations map[string]string) string {
	const serviceCA = "asks OpenShift's service-ca for its CA: check that the value is \"true\", and that the operator runs in openshift-service-ca"
	for _, injector := range []struct{ annotation, cure string }{
		{"cert-manager.io/inject-ca-from-secret", "asks cainjector for the ca.crt of that Secret: check that the Secret has one, " +
			"that it is annotated cert-manager.io/allow-direct-injection=true, and that cainjector runs"},
		{"cert-manager.io/inject-ca-from", "asks cainjector for the CA of that Certificate: check that the Certificate exists and is ready, " +
			"that its Secret has a ca.crt, and that cainjector runs"},
		{"cert-manager.io/inject-apiserver-ca", "asks cainjector for the API server's own CA: check that the value is \"true\", and that cainjector runs"},
		{"service.beta.openshift.io/inject-cabundle", serviceCA},
		{"service.alpha.openshift.io/inject-cabundle", serviceCA},
	} {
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
