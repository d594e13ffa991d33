// Package record is the format of the annotation livecert/injected-cas, in which
// Inject lists the CAs that it has put into an object. It is written in the same
// patch as the bundles. Package retention decides what it says.
//
// A running replica restores a record that was wiped. If none is left that knows a
// dropped CA, that CA stays in the bundles like any other signer's.
//
// Replicas of two releases share the record during a rollout, so the JSON names
// and their meanings are fixed.
package record

import (
	"encoding/json"
	"fmt"
	"time"
)

// Annotation is the key of the record.
const Annotation = "livecert/injected-cas"

const version = 1

// A Record is the content of the annotation.
type Record struct {
	// Version is 1. A release that finds a later one adds its CAs, removes none,
	// and leaves the annotation as it is.
	Version int `json:"version"`
	// Ledgers has a list of CAs for each server that injects into the object, and
	// for each of that server's hosts there.
	Ledgers []Server `json:"servers"`
}

// A Server lists the CAs that one server has injected. Servers that share a
// bundle and a name are taken for replicas of one.
type Server struct {
	// Target names the object, and for a ConfigMap or a Field also the bundle.
	Target string `json:"target"`
	// Entry is the name of one of the server's bundles, if the object has several.
	Entry string `json:"entry,omitempty"`
	// Host is the host that the bundle is for, or else the first name of the
	// server's certificate.
	Host string `json:"host"`
	// Names are up to eight more DNS names, for a bundle that names no host. With
	// them, pods that each have a certificate of their own find the same list.
	Names []string `json:"names,omitempty"`
	// Seen and Issued were written by releases that elected a leader. They are
	// passed on, and have no effect.
	Seen   time.Time `json:"seen,omitzero"`
	Issued time.Time `json:"issued,omitzero"`
	// CAs also has the last eight that were removed, so that the return of one is reported.
	CAs []CA `json:"cas"`
}

// A CA is one that a server has injected. Its times come from the clocks of
// several nodes, so they only tell one write from another, and measure no wait.
type CA struct {
	// SHA256 is the digest of its DER, in hex.
	SHA256 string `json:"sha256"`
	// Added is when it was listed.
	Added time.Time `json:"added"`
	// Dropped is when a replica that does not need the CA proposed its removal. It
	// stays set after the removal.
	Dropped time.Time `json:"dropped,omitzero"`
	// Overlap is that of the replica which set Dropped.
	Overlap time.Duration `json:"overlapNanos,omitempty"`
	// Kept is when a replica last vetoed the removal, by clearing Dropped.
	Kept time.Time `json:"kept,omitzero"`
}

// IsDropped says whether the CA's removal is pending, or done.
func (ca CA) IsDropped() bool { return !ca.Dropped.IsZero() }

// Parse reads an annotation. What is not a record reads as an empty one. The
// error is for a later version, which must be left as it is.
func Parse(annotation string) (Record, error) {
	var r Record
	err := json.Unmarshal([]byte(annotation), &r)
	if r.Version > version {
		return Record{}, fmt.Errorf("its annotation %s has version %d, and this release knows only %d, so it removes no CA there: upgrade", Annotation, r.Version, version)
	}
	if err != nil || r.Version != version {
		return Record{Version: version}, nil //nolint:nilerr // A write replaces junk.
	}
	return r, nil
}

// String returns the annotation's value.
func (r Record) String() string {
	encoded, _ := json.Marshal(r) // Its times came from JSON or the clock.
	return string(encoded)
}
