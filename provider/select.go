package provider

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/trust"
	"github.com/livecert/livecert/provider/internal/selector"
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
	children := []*child{{provider: p}}
	// A provider may well be trusted by its own CAs, but is started only once.
	if opts.TrustedBy != nil && !sameProvider(opts.TrustedBy, p) {
		children = append(children, &child{provider: opts.TrustedBy, label: "TrustedBy"})
	}
	var live liveTrust
	var selected *composite
	clients, guarded := opts.TrustedBy.(trust.Clients)
	if guarded {
		children[1].label = "Guard"
		live.chooser.Settle = clients.Follow(func() { selected.update(func() {}) })
	}
	selected = newComposite(children, func(next *Snapshot, children []*Snapshot) (reviewAt time.Time) {
		source := children[0]
		next.CAs, next.CAOnly, next.notReady = source.CAs, source.CAOnly, source.notReady
		switch {
		case guarded:
			reviewAt = live.guard(next, source, clients, children[1].LoadErr)
		case opts.TrustedBy != nil:
			reviewAt = live.trustedBy(next, source.Certificates, children[len(children)-1])
		case len(opts.PreferIssuers) > 0:
			next.Certificates, _ = retier(source.Certificates, 0)
			rankByIssuer(next.Certificates, opts.PreferIssuers)
			next.Warnings = append(next.Warnings, unmatchedIssuers(next.Certificates, opts.PreferIssuers)...)
		default:
			next.Certificates = slices.Clone(source.Certificates)
		}
		opts.limitFallback(next)
		return reviewAt
	})
	if guarded {
		selected.report.log = children[1].latest.publisher.report.log // that of GuardOptions
	}
	return selected, nil
}

func sameProvider(a, b CertificateProvider) bool {
	return reflect.ValueOf(a).Comparable() && a == b
}

func rankByIssuer(certs []Certificate, issuers []Issuer) {
	for i, cert := range certs {
		preference := slices.IndexFunc(issuers, func(issuer Issuer) bool { return slices.ContainsFunc(cert.chain, issuer.signed) })
		if preference < 0 {
			preference = len(issuers)
		}
		certs[i].standing.Preference = preference
	}
}

// unmatchedIssuers warns of entries that may be mistyped.
func unmatchedIssuers(certs []Certificate, issuers []Issuer) []string {
	var warnings []string
	for i, issuer := range issuers {
		issued := func(cert Certificate) bool { return slices.ContainsFunc(cert.chain, issuer.signed) }
		if len(certs) > 0 && !slices.ContainsFunc(certs, issued) {
			warnings = append(warnings, fmt.Sprintf("PreferIssuers[%d] matches no certificate; the first one's issuer is %q", i, certs[0].TLS.Leaf.Issuer))
		}
	}
	return warnings
}

func (i Issuer) signed(cert *x509.Certificate) bool {
	return (i.Subject == "" || i.Subject == cert.Issuer.CommonName || i.Subject == cert.Issuer.String()) &&
		(len(i.KeyID) == 0 || bytes.Equal(i.KeyID, cert.AuthorityKeyId))
}

// limitFallback decides which certificates may serve a hello that matches none.
func (o SelectOptions) limitFallback(next *Snapshot) {
	isDefault := func(cert Certificate) bool {
		leaf := cert.TLS.Leaf
		return o.DefaultName != "" && selector.Allows(leaf, x509.ExtKeyUsageServerAuth) && leaf.VerifyHostname(o.DefaultName) == nil
	}
	hasDefault := slices.ContainsFunc(next.Certificates, isDefault)
	if o.DefaultName != "" && !hasDefault && len(next.Certificates) > 0 {
		next.Warnings = append(next.Warnings, fmt.Sprintf("no server certificate covers DefaultName %q", o.DefaultName))
	}
	for i, cert := range next.Certificates {
		s := &next.Certificates[i].standing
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
