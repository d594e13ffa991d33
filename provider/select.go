package provider

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/selector"
)

// SelectOptions tunes the choice among a provider's certificates. The zero
// value changes nothing.
type SelectOptions struct {
	// Strict refuses a handshake for a name that no certificate covers, where
	// otherwise all would compete. On a client, it sends no certificate to a
	// server that accepts none of the issuers.
	Strict bool
	// DefaultName is the DNS name or IP address whose certificates serve
	// clients that match nothing. In strict mode that means only clients that
	// send no name, as controller-runtime's StartedChecker does.
	DefaultName string

	// PreferIssuers ranks certificates by issuer, most preferred first. Those
	// of other issuers come last. An entry that matches none gets a warning.
	PreferIssuers []Issuer
	// TrustedBy prefers the certificates that this provider's CAs verify. A
	// certificate that gets replaced stays a candidate until they verify its
	// successor. Select starts it, unless it is the provider being wrapped.
	// It cannot be combined with PreferIssuers. For a server that the API
	// server calls, cabundle.Guard does more.
	TrustedBy CertificateProvider
}

// An Issuer matches a certificate that it signed, directly or anywhere along
// the served chain. If both fields are set, both must match.
type Issuer struct {
	// Subject is the CA's common name, or its whole subject as
	// [crypto/x509/pkix.Name.String] prints it.
	Subject string
	// KeyID is the CA's subject key identifier.
	KeyID []byte
}

// Select returns a provider that serves the certificates of p as opts say.
// It starts p; do not start p yourself.
//
// With or without Select, a server ranks several certificates by these, in order:
//
//  1. Its names cover the SNI, or with no SNI the local address.
//  2. The client can use its key.
//  3. It is in date, and then its issuers are.
//  4. Its issuer is preferred.
//  5. Its source comes earlier in a [Chain].
//  6. Its name is exact, not a wildcard.
//  7. It is listed first.
//
// A client ignores names, and after dates goes by the CAs that the server accepts.
func Select(p CertificateProvider, opts SelectOptions) (CertificateProvider, error) {
	if p == nil {
		return nil, errors.New("provider: Select was given a nil provider")
	}
	if opts.TrustedBy != nil && len(opts.PreferIssuers) > 0 {
		return nil, errors.New("provider: set PreferIssuers or TrustedBy, not both")
	}
	opts.PreferIssuers = slices.Clone(opts.PreferIssuers)
	for i, issuer := range opts.PreferIssuers {
		if issuer.Subject == "" && len(issuer.KeyID) == 0 {
			return nil, fmt.Errorf("provider: PreferIssuers[%d] has neither Subject nor KeyID", i)
		}
		opts.PreferIssuers[i].KeyID = slices.Clone(issuer.KeyID)
	}
	config := engine.Config{Step: opts.step, Children: []engine.Child{{Provider: p}}}
	if opts.TrustedBy == nil {
		return engine.New(config), nil
	}
	// A provider may well be trusted by its own CAs, but is started only once.
	if !sameProvider(opts.TrustedBy, p) {
		config.Children = append(config.Children, engine.Child{Provider: opts.TrustedBy, Label: "TrustedBy"})
	}
	var byCAs trustedBy
	config.Step = func(children []*engine.Result, now time.Time) (engine.Result, time.Time) {
		next, again := byCAs.step(children, now)
		opts.limitFallback(&next)
		return next, again
	}
	return engine.New(config), nil
}

func (o SelectOptions) step(children []*engine.Result, _ time.Time) (engine.Result, time.Time) {
	source := children[0]
	next := engine.Result{Certs: slices.Clone(source.Certs), Trust: source.Trust, CAOnly: source.CAOnly, NotReady: source.NotReady}
	if len(o.PreferIssuers) > 0 {
		next.Certs, _ = engine.Retier(source.Certs, 0)
		rankByIssuer(next.Certs, o.PreferIssuers)
		next.Conditions = unmatchedIssuers(next.Certs, o.PreferIssuers)
	}
	o.limitFallback(&next)
	return next, time.Time{}
}

func sameProvider(a, b CertificateProvider) bool {
	return reflect.ValueOf(a).Comparable() && a == b
}

func rankByIssuer(certs []engine.Cert, issuers []Issuer) {
	for i, cert := range certs {
		preference := slices.IndexFunc(issuers, func(issuer Issuer) bool { return slices.ContainsFunc(cert.Chain, issuer.signed) })
		if preference < 0 {
			preference = len(issuers)
		}
		certs[i].Priority.Preference = preference
	}
}

// unmatchedIssuers warns of entries that may be mistyped.
func unmatchedIssuers(certs []engine.Cert, issuers []Issuer) (warnings []Condition) {
	for i, issuer := range issuers {
		issued := func(cert engine.Cert) bool { return slices.ContainsFunc(cert.Chain, issuer.signed) }
		if len(certs) > 0 && !slices.ContainsFunc(certs, issued) {
			entry := fmt.Sprintf("PreferIssuers[%d]", i)
			warnings = append(warnings, engine.Warning(ReasonIssuerUnmatched, entry, fmt.Sprintf("%s matches no certificate; the first one's issuer is %q", entry, certs[0].TLS.Leaf.Issuer)))
		}
	}
	return warnings
}

func (i Issuer) signed(cert *x509.Certificate) bool {
	return (i.Subject == "" || i.Subject == cert.Issuer.CommonName || i.Subject == cert.Issuer.String()) &&
		(len(i.KeyID) == 0 || bytes.Equal(i.KeyID, cert.AuthorityKeyId))
}

// limitFallback decides which certificates may serve a hello that matches none.
func (o SelectOptions) limitFallback(next *engine.Result) {
	isDefault := func(cert engine.Cert) bool {
		leaf := cert.TLS.Leaf
		return o.DefaultName != "" && cert.Usages().Has(selector.ServerAuth) && leaf.VerifyHostname(o.DefaultName) == nil
	}
	hasDefault := slices.ContainsFunc(next.Certs, isDefault)
	if o.DefaultName != "" && !hasDefault && len(next.Certs) > 0 {
		next.Conditions = append(next.Conditions, engine.Warning(ReasonNameNotCovered, "DefaultName", fmt.Sprintf("no server certificate covers DefaultName %q", o.DefaultName)))
	}
	for i, cert := range next.Certs {
		s := &next.Certs[i].Priority
		s.Strict = s.Strict || o.Strict
		switch {
		case hasDefault:
			s.SkipNoName = !isDefault(cert)
			s.SkipUnknownName = s.SkipNoName || s.Strict
		case o.Strict:
			s.SkipNoName, s.SkipUnknownName = true, true
		}
	}
}
