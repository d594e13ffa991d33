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
	Cause         Cause
	Problem, Cure string
}

func (r *Refusal) Error() string { return r.Problem + ": " + r.Cure }

// explain turns the error of crypto/x509, which says "unknown authority" for
// most faults of a CA or a bundle, into a cause.
func explain(err error, chain []*x509.Certificate, e Entry, now time.Time) *Refusal {
	leaf := chain[0]
	var invalid x509.CertificateInvalidError
	isInvalid := errors.As(err, &invalid)
	switch {
	case e.Bundle.junk:
		return &Refusal{JunkBundle, "the bundle holds no PEM certificate", "replace it with " + signerOf(chain) + " as PEM (in a manifest, base64-encoded once)"}
	case e.Host != "" && leaf.VerifyHostname(e.Host) != nil:
		return &Refusal{
			HostNotCovered, fmt.Sprintf("the certificate does not cover the host %s (it has %s)", Quote(e.Host), namesOf(leaf)),
			"reissue it with that host as a subject alternative name",
		}
	case isInvalid && invalid.Reason == x509.IncompatibleUsage:
		return &Refusal{WrongUsage, "the extended key usage of the certificate, or of a CA above it, rules out server authentication", "reissue it with the usage \"server auth\""}
	case isInvalid && invalid.Reason == x509.CANotAuthorizedForThisName:
		return &Refusal{NameConstraints, "a CA's name constraints rule out a name of the certificate (" + Quote(invalid.Detail) + ")", "drop that name, or use a CA that permits it"}
	}
	if refusal := outOfDate(chain, e, now); refusal != nil {
		return refusal
	}
	switch {
	case len(leaf.UnhandledCriticalExtensions) > 0, signedByAny(chain, e.Bundle.cas):
		return &Refusal{InvalidChain, "the chain is not valid (" + Quote(err.Error()) + ")", "have it reissued"}
	case e.usesSystemRoots():
		return &Refusal{EmptyBundle, "the bundle is empty, and the system roots that then apply do not verify the certificate", "inject " + signerOf(chain)}
	case len(e.Bundle.cas) == 0:
		return &Refusal{EmptyBundle, "the bundle is empty", "inject " + signerOf(chain)}
	}
	top := chain[len(chain)-1]
	holds := List(e.Bundle.cas, func(ca *x509.Certificate) string {
		if bytes.Equal(ca.RawSubject, top.RawIssuer) {
			return Name(ca) + " with another key"
		}
		return Name(ca)
	})
	return &Refusal{
		UnknownAuthority, fmt.Sprintf("the certificate is signed by an unknown authority, %s, while the bundle holds %s", Quote(top.Issuer.String()), holds),
		"add the signer's CA to the bundle, or serve the intermediates that lead to one that is there",
	}
}

// outOfDate blames a date only if the chain needs that certificate, which it
// finds out by verifying again without dates.
func outOfDate(chain []*x509.Certificate, e Entry, now time.Time) *Refusal {
	needed := chain[:1]
	if paths := PathsAtAnyTime(chain, e.Host, e.Bundle.cas); len(paths) > 0 {
		needed = paths[0]
	}
	for i, cert := range needed {
		role, cure := "the intermediate", "have the certificate reissued with a current chain"
		if i == 0 {
			role, cure = "the certificate", "renew it"
		} else if slices.Contains(e.Bundle.cas, cert) {
			role, cure = "the bundle's CA", "renew the CA, and inject it"
		}
		switch problem := role + " " + Name(cert) + " " + OutOfDate(cert, now); {
		case now.After(cert.NotAfter):
			return &Refusal{Expired, problem, cure}
		case now.Before(cert.NotBefore):
			return &Refusal{NotYetValid, problem, "wait, or correct the issuer's clock"}
		}
	}
	return nil
}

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
