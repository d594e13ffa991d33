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
}

// Priority is what a certificate's source, Chain and Select have decided about
// it. It travels with the certificate, so those decisions survive nesting.
type Priority struct {
	// Preference ranks the issuer and Order the source. Lower is better.
	Preference, Order int
	// SkipUnknownName and SkipNoName keep it from clients that asked for a
	// name that no certificate covers, or for no name.
	SkipUnknownName, SkipNoName bool
	// Strict also keeps it from servers that accept none of its issuers.
	Strict bool
	// NotServer and NotClient keep it from a role that another version of it fills.
	NotServer, NotClient bool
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

// Fitness is how likely a peer is to accept a certificate. Higher is better.
type Fitness int8

const (
	// Unfit is out of date, or cannot complete a handshake.
	Unfit Fitness = iota
	// Doubtful has an issuer that is out of date. That may be a
	// cross-certificate which its peers never need.
	Doubtful
	// Fit is in date throughout.
	Fit
)

// At returns the certificate's fitness at t.
func (v *Validity) At(t time.Time) Fitness {
	switch {
	case v.Chain.Contains(t):
		return Fit
	case v.Leaf.Contains(t):
		return Doubtful
	default:
		return Unfit
	}
}

// Allows says whether the extended key usages of leaf permit usage.
func Allows(leaf *x509.Certificate, usage x509.ExtKeyUsage) bool {
	return len(leaf.ExtKeyUsage)+len(leaf.UnknownExtKeyUsage) == 0 ||
		slices.Contains(leaf.ExtKeyUsage, usage) || slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny)
}
