package provider

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/engine/serving"
)

// SelectOptions tunes the choice among a provider's certificates. The zero
// value changes nothing.
//
// Strict and DefaultName say which certificates compete for a client that none matches:
//
//	             An unknown name      No name
//	neither      all                  all
//	DefaultName  those that cover it  those that cover it
//	Strict       none                 none
//	both         none                 those that cover it
type SelectOptions struct {
	// Strict refuses a handshake for a name that no certificate covers. On a
	// client, it sends no certificate to a server that accepts none of the issuers.
	Strict bool
	// DefaultName is the DNS name or IP address whose certificates serve
	// clients that match nothing. Set it with Strict in a webhook server, because
	// controller-runtime's StartedChecker sends no name. If no certificate covers
	// it, it is ignored, with a warning.
	DefaultName string

	// PreferIssuers ranks certificates by issuer, most preferred first. Those
	// of other issuers come last. An entry that matches none gets a warning.
	PreferIssuers []Issuer
	// TrustedBy prefers the certificates that this provider's CAs verify. A
	// certificate that gets replaced stays a candidate until they verify its
	// successor, or it expires, or the program restarts. Select starts it, unless
	// it is the provider being wrapped. It cannot be combined with PreferIssuers.
	// For a server that the API server calls, cabundle.Guard does more.
	TrustedBy CertificateProvider
}

// An Issuer matches a certificate that it signed, directly or anywhere along
// the served chain. If both fields are set, both must match.
type Issuer struct {
	// Subject is the CA's common name, or its whole subject as
	// [crypto/x509/pkix.Name.String] prints it, which is not in openssl's order.
	Subject string
	// KeyID is the CA's subject key identifier.
	KeyID []byte
}

// Select returns a provider that serves the certificates of p as opts say.
// It starts p; do not start p yourself.
//
// With or without Select, a server ranks several certificates in each handshake.
// Each rule decides only among those that tie on the rules above it:
//
//  1. Its names cover the SNI, or with no SNI the local address. Letter case does
//     not matter, and a wildcard covers one label.
//  2. The client can use its key, given the server's versions and cipher suites.
//  3. It is in date, and then its issuers are. A key or chain that crypto/tls
//     refuses counts as out of date.
//  4. Its issuer is preferred.
//  5. Its source comes earlier in a [Chain].
//  6. Its name is exact, not a wildcard.
//  7. It is listed first.
//
// A client goes by rules 2 and 3, then by whether the server lists an issuer of
// its chain, and then by rules 4, 5 and 7. If the server lists none of them, the
// best is still sent, so that the server's error names the cause.
//
// At either end, a certificate whose extended key usage rules that end out does
// not compete, unless all are like that.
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

	config := engineConfig{decide: opts.decide, children: []childConfig{{provider: p}}}
	if opts.TrustedBy == nil {
		return newEngine(config), nil
	}
	// A provider may well be trusted by its own CAs, but is started only once.
	if !sameProvider(opts.TrustedBy, p) {
		config.children = append(config.children, childConfig{provider: opts.TrustedBy, label: "TrustedBy"})
	}
	var byCAs trustedBy
	config.decide = func(children []*result, now time.Time) (result, time.Time) {
		next, recheck := byCAs.decide(children, now)
		opts.limitFallback(&next)
		return next, recheck
	}
	return newEngine(config), nil
}

// sameProvider compares without the panic that a type with a slice or a func in it would cause.
func sameProvider(a, b CertificateProvider) bool {
	return reflect.ValueOf(a).Comparable() && a == b
}

func (o SelectOptions) decide(children []*result, _ time.Time) (result, time.Time) {
	next := result{Set: children[0].Set}
	next.Certs = slices.Clone(next.Certs)
	if len(o.PreferIssuers) > 0 {
		next.Certs = rankByIssuer(next.Certs, o.PreferIssuers)
		next.conditions = unmatchedIssuers(next.Certs, o.PreferIssuers)
	}
	o.limitFallback(&next)
	return next, time.Time{}
}

func rankByIssuer(certs []serving.Cert, issuers []Issuer) []serving.Cert {
	ranked, _ := serving.Renumber(certs, 0)
	for i, cert := range ranked {
		preference := slices.IndexFunc(issuers, func(issuer Issuer) bool { return issuer.matches(cert) })
		if preference < 0 {
			preference = len(issuers)
		}
		ranked[i].Priority.Preference = preference
	}
	return ranked
}

// unmatchedIssuers warns of entries that may be mistyped.
func unmatchedIssuers(certs []serving.Cert, issuers []Issuer) []Condition {
	var warnings []Condition
	for i, issuer := range issuers {
		if len(certs) > 0 && !slices.ContainsFunc(certs, issuer.matches) {
			entry := fmt.Sprintf("PreferIssuers[%d]", i)
			message := fmt.Sprintf("%s matches no certificate; the first one's issuer is %q", entry, certs[0].TLS.Leaf.Issuer)
			warnings = append(warnings, warning(ReasonIssuerUnmatched, entry, message))
		}
	}
	return warnings
}

func (i Issuer) matches(cert serving.Cert) bool {
	return slices.ContainsFunc(cert.Chain, func(signed *x509.Certificate) bool {
		subjectMatches := i.Subject == "" || i.Subject == signed.Issuer.CommonName || i.Subject == signed.Issuer.String()
		keyMatches := len(i.KeyID) == 0 || bytes.Equal(i.KeyID, signed.AuthorityKeyId)
		return subjectMatches && keyMatches
	})
}

// limitFallback decides which certificates may serve a hello that matches none.
func (o SelectOptions) limitFallback(next *result) {
	isDefault := func(cert serving.Cert) bool {
		return o.DefaultName != "" && cert.Usages().Has(selector.ServerAuth) && cert.TLS.Leaf.VerifyHostname(o.DefaultName) == nil
	}
	hasDefault := slices.ContainsFunc(next.Certs, isDefault)
	if o.DefaultName != "" && !hasDefault && len(next.Certs) > 0 {
		message := fmt.Sprintf("no server certificate covers DefaultName %q", o.DefaultName)
		next.conditions = append(next.conditions, warning(ReasonNameNotCovered, "DefaultName", message))
	}
	for i, cert := range next.Certs {
		priority := &next.Certs[i].Priority
		priority.Strict = priority.Strict || o.Strict
		switch {
		case hasDefault:
			priority.SkipNoName = !isDefault(cert)
			priority.SkipUnknownName = priority.SkipNoName || priority.Strict
		case o.Strict:
			priority.SkipNoName = true
			priority.SkipUnknownName = true
		}
	}
}
