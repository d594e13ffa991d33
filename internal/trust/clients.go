package trust

import (
	"crypto/x509"
	"time"
)

// A Target is one object whose bundles a server must satisfy.
type Target struct {
	Name     string
	Optional bool
	// Deferred targets cannot be put right until the server is ready, so its
	// readiness does not wait for them.
	Deferred bool
	Entries  []NamedEntry
	// Err says what is wrong besides the entries, as when the object is missing.
	Err error
	// Warnings are the part of Err that deserves one, and what else there is to say.
	Warnings []string
}

// A NamedEntry is an entry of a target. Its name is empty if there is only one.
type NamedEntry struct {
	Name string
	Entry
}

// Clients is how cabundle.Guard reaches provider.Select, which looks for it in
// SelectOptions.TrustedBy. Calls do not overlap, and must not block.
type Clients interface {
	// Follow comes first. From then on, each change of a target calls changed.
	Follow(changed func()) (settle time.Duration)
	// Targets returns the targets of a server whose source holds, or held, these chains.
	Targets(chains [][]*x509.Certificate) []Target
	// Chose passes on what Select made of them.
	Chose(Outcome)
}

// An Outcome is what a source holds, and how that fares.
type Outcome struct {
	CAs    []*x509.Certificate
	Chains [][]*x509.Certificate
	// Accepted is set if Chains are served, and every required target accepts them.
	Accepted bool
}
