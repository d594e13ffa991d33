// Package selector chooses among certificates. An [Index] finds the candidates
// for a name, and score.beats in ranking.go holds the rules that order them.
package selector

import (
	"crypto/tls"
	"crypto/x509"
	"slices"
	"time"
)

// A Candidate is a certificate with all that its rank depends on.
type Candidate struct {
	TLS *tls.Certificate
	// Chain is TLS.Certificate, parsed.
	Chain    []*x509.Certificate
	Validity Validity
	Priority Priority
	// Usages are the ends of a handshake that it is meant for.
	Usages Usage
	// Replaced is set if its source has a newer certificate, which lacks those usages.
	Replaced bool
}

// Priority is what a certificate's source, Chain and Select have decided about
// it. It travels with the certificate, so those decisions survive nesting.
type Priority struct {
	// Preference ranks its issuer. Lower is better.
	Preference int
	// Order ranks its source among those of a Chain. Lower is better.
	Order int
	// SkipUnknownName and SkipNoName keep it from clients that asked for a
	// name that no certificate covers, or for no name.
	SkipUnknownName, SkipNoName bool
	// Strict also keeps it from servers that accept none of its issuers.
	Strict bool
	// Unready is set if its source fails readiness while it serves this.
	Unready bool
}

// Validity says when a certificate works. The zero value means never.
type Validity struct {
	// Chain is the part of Leaf in which its issuers are in date too.
	Leaf, Chain Period
}

// A Period includes both its ends.
type Period struct{ NotBefore, NotAfter time.Time }

// Contains says whether t is in the period.
func (p Period) Contains(t time.Time) bool { return !t.Before(p.NotBefore) && !t.After(p.NotAfter) }

// Status is how likely a peer is to accept a certificate. Higher is better.
type Status int8

const (
	// Unusable is out of date, or cannot complete a handshake.
	Unusable Status = iota
	// IssuerOutOfDate has an issuer that is out of date. That may be a
	// cross-certificate which its peers never need.
	IssuerOutOfDate
	// Valid is in date throughout.
	Valid
)

// At returns the certificate's status at t.
func (v *Validity) At(t time.Time) Status {
	switch {
	case v.Chain.Contains(t):
		return Valid
	case v.Leaf.Contains(t):
		return IssuerOutOfDate
	default:
		return Unusable
	}
}

// A Usage is a set of the two ends of a handshake.
type Usage uint8

// The extended key usages that TLS needs.
const (
	ServerAuth Usage = 1 << iota
	ClientAuth
)

// Has says whether u includes any of other.
func (u Usage) Has(other Usage) bool { return u&other != 0 }

// String spells u as issuers do.
func (u Usage) String() string {
	switch u {
	case ServerAuth:
		return "server auth"
	case ClientAuth:
		return "client auth"
	default:
		return "server auth and client auth"
	}
}

// UsagesOf returns what the extended key usages of cert permit.
func UsagesOf(cert *x509.Certificate) Usage {
	unrestricted := len(cert.ExtKeyUsage) == 0 && len(cert.UnknownExtKeyUsage) == 0
	if unrestricted || slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageAny) {
		return ServerAuth | ClientAuth
	}
	var usages Usage
	if slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
		usages |= ServerAuth
	}
	if slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		usages |= ClientAuth
	}
	return usages
}
