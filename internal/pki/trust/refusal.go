package trust

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Cause is a kind of refusal.
type Cause string

// The causes.
const (
	UnknownAuthority Cause = "unknown-authority"
	EmptyBundle      Cause = "empty-bundle"
	JunkBundle       Cause = "junk-bundle"
	HostNotCovered   Cause = "host-not-covered"
	Expired          Cause = "expired"
	NotYetValid      Cause = "not-yet-valid"
	WrongUsage       Cause = "wrong-usage"
	NameConstraints  Cause = "name-constraints"
	// InvalidChain is any other rule of crypto/x509, such as a path length.
	InvalidChain Cause = "invalid-chain"
)

// A Refusal says why a client would not accept a chain. Its text is the same
// for as long as its cause lasts, and quotes and bounds all that it takes from
// certificates and hosts.
type Refusal struct {
	Cause Cause
	// Problem says what is wrong, and Cure what to do about it.
	Problem, Cure string
}

func (r *Refusal) Error() string { return r.Problem + ": " + r.Cure }

// explain finds the cause of err. crypto/x509 itself says "unknown authority" for
// most faults of a CA or a bundle.
func explain(err error, chain []*x509.Certificate, e Entry, now time.Time) *Refusal {
	if e.Bundle.junk {
		return &Refusal{
			Cause:   JunkBundle,
			Problem: "the bundle holds no PEM certificate",
			Cure:    "replace it with " + signerOf(chain) + " as PEM (in a manifest, base64-encoded once)",
		}
	}
	if refusal := explainPurpose(err, chain[0], e.Host); refusal != nil {
		return refusal
	}
	if refusal := explainDates(chain, e, now); refusal != nil {
		return refusal
	}
	return explainIssuer(err, chain, e)
}

// explainPurpose returns nil unless leaf is not meant for serving host.
func explainPurpose(err error, leaf *x509.Certificate, host string) *Refusal {
	var invalid x509.CertificateInvalidError
	isInvalid := errors.As(err, &invalid)
	switch {
	case !Covers(leaf, host):
		return &Refusal{
			Cause:   HostNotCovered,
			Problem: fmt.Sprintf("the certificate does not cover the host %s (it has %s)", Quote(host), namesOf(leaf)),
			Cure:    "reissue it with that host as a subject alternative name",
		}
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		return &Refusal{
			Cause:   WrongUsage,
			Problem: "the extended key usage of the certificate, or of a CA above it, rules out server authentication",
			Cure:    `reissue it with the usage "server auth"`,
		}
	case isInvalid && invalid.Reason == x509.CANotAuthorizedForThisName:
		return &Refusal{
			Cause:   NameConstraints,
			Problem: "a CA's name constraints rule out a name of the certificate (" + Quote(invalid.Detail) + ")",
			Cure:    "drop that name, or use a CA that permits it",
		}
	default:
		return nil
	}
}

// explainDates returns nil unless a certificate that the chain needs is out of
// date. It finds out which are needed by verifying again without dates.
func explainDates(chain []*x509.Certificate, e Entry, now time.Time) *Refusal {
	needed := chain[:1]
	if paths := PathsAtAnyTime(chain, e.Host, e.Bundle.cas); len(paths) > 0 {
		needed = paths[0]
	}
	for i, cert := range needed {
		predicate := OutOfDate(cert, now)
		if predicate == "" {
			continue
		}
		refusal := &Refusal{Cause: Expired}
		switch {
		case i == 0:
			refusal.Problem = "the certificate " + Name(cert) + " " + predicate
			refusal.Cure = "renew it"
		case slices.Contains(e.Bundle.cas, cert):
			refusal.Problem = "the bundle's CA " + Name(cert) + " " + predicate
			refusal.Cure = "renew the CA, and inject it"
		default:
			refusal.Problem = "the intermediate " + Name(cert) + " " + predicate
			refusal.Cure = "have the certificate reissued with a current chain"
		}
		if !now.After(cert.NotAfter) {
			refusal.Cause = NotYetValid
			refusal.Cure = "wait, or correct the issuer's clock"
		}
		return refusal
	}
	return nil
}

// explainIssuer says why the chain does not lead to a CA of the bundle.
func explainIssuer(err error, chain []*x509.Certificate, e Entry) *Refusal {
	switch {
	case len(chain[0].UnhandledCriticalExtensions) > 0, signedByAny(chain, e.Bundle.cas):
		return &Refusal{Cause: InvalidChain, Problem: "the chain is not valid (" + Quote(err.Error()) + ")", Cure: "have it reissued"}
	case e.usesSystemRoots():
		return &Refusal{
			Cause:   EmptyBundle,
			Problem: "the bundle is empty, and the system roots that then apply do not verify the certificate",
			Cure:    "inject " + signerOf(chain),
		}
	case len(e.Bundle.cas) == 0:
		return &Refusal{Cause: EmptyBundle, Problem: "the bundle is empty", Cure: "inject " + signerOf(chain)}
	}
	top := chain[len(chain)-1]
	holds := List(e.Bundle.cas, func(ca *x509.Certificate) string {
		if bytes.Equal(ca.RawSubject, top.RawIssuer) {
			return Name(ca) + " with another key"
		}
		return Name(ca)
	})
	return &Refusal{
		Cause:   UnknownAuthority,
		Problem: fmt.Sprintf("the certificate is signed by an unknown authority, %s, while the bundle holds %s", Quote(top.Issuer.String()), holds),
		Cure:    "add the signer's CA to the bundle, or serve the intermediates that lead to one that is there",
	}
}

// signedByAny looks only at signatures. Unlike [Signed], it is also true of a
// signer that is not allowed to sign, which is one of the faults to be explained.
func signedByAny(chain, cas []*x509.Certificate) bool {
	return slices.ContainsFunc(chain, func(cert *x509.Certificate) bool {
		return slices.ContainsFunc(cas, func(ca *x509.Certificate) bool {
			return bytes.Equal(cert.RawIssuer, ca.RawSubject) && ca.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil
		})
	})
}

func signerOf(chain []*x509.Certificate) string {
	return "the CA " + Quote(chain[len(chain)-1].Issuer.String())
}

func namesOf(leaf *x509.Certificate) string {
	names := AltNames(leaf)
	if len(names) == 0 {
		return "no subject alternative name, and a common name does not count"
	}
	return List(names, Quote)
}
