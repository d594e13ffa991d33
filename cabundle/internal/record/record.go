// Package record is the format of what Inject writes on a target about the CAs
// that it put there. docs/guard.md describes it, and package retention keeps it.
//
// Releases from before objections share it during a rollout. They remove nothing
// under a later version, and drop the fields that they do not know. So it is
// still version 1, and a CA is never removed sooner for the loss of Names,
// Overlap or Kept than such a release would remove it.
package record

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"
)

// Annotation is the key of the record.
const Annotation = "livecert/injected-cas"

const version = 1

// A Record has a ledger for each server that injects into the object.
type Record struct {
	Version int      `json:"version"`
	Ledgers []Ledger `json:"servers"`
}

// A Ledger lists one server's CAs.
type Ledger struct {
	// Target, Entry and Host say whose it is: one of that server's bundles in
	// the object, and one of its names.
	Target string `json:"target"`
	Entry  string `json:"entry,omitempty"`
	Host   string `json:"host"`
	// Names are more of them, for a bundle that names no host. Host may be one pod's.
	Names []string `json:"names,omitempty"`
	// Seen and Issued are set only by a release from before objections, whose
	// replicas elect a leader by them.
	Seen   time.Time `json:"seen,omitzero"`
	Issued time.Time `json:"issued,omitzero"`
	CAs    []CA      `json:"cas"`
}

// A CA is one entry of a ledger. Its times come from the clocks of several
// nodes, so they tell one write from another, and measure no wait.
type CA struct {
	SHA256 string    `json:"sha256"`
	Added  time.Time `json:"added"`
	// Dropped is the mark of a replica that does not need the CA, and Overlap is
	// that replica's. The mark outlasts the CA's removal.
	Dropped time.Time     `json:"dropped,omitzero"`
	Overlap time.Duration `json:"overlapNanos,omitempty"`
	// Kept is when a replica last objected to a mark, by clearing it.
	Kept time.Time `json:"kept,omitzero"`
}

// IsMarked says whether the CA is marked as dropped.
func (ca CA) IsMarked() bool { return !ca.Dropped.IsZero() }

// Parse reads an annotation. What is not a record reads as an empty one. The
// error is for a later version, which must be left as it is.
func Parse(annotation string) (Record, error) {
	var r Record
	err := json.Unmarshal([]byte(annotation), &r)
	switch {
	case r.Version > version:
		return Record{}, fmt.Errorf("its annotation %s has version %d, and this release knows only %d, so it removes no CA there: upgrade", Annotation, r.Version, version)
	case err != nil || r.Version != version:
		r = Record{Version: version}
	}
	return r, nil
}

func (r Record) String() string {
	encoded, _ := json.Marshal(r) // Its times came from JSON or the clock.
	return string(encoded)
}

// Fingerprint is how a ledger names ca.
func Fingerprint(ca *x509.Certificate) string {
	sum := sha256.Sum256(ca.Raw)
	return hex.EncodeToString(sum[:])
}
