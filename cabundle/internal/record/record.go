// Package record is what Guard writes on a target about the CAs that it
// injected, and the rules by which replicas with no leader keep it. It does no
// I/O. docs/guard.md describes the format.
package record

import (
	"crypto/sha256"
	"crypto/x509"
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
	// Seen and Issued are those of the [Source] that last led.
	Seen   time.Time `json:"seen"`
	Issued time.Time `json:"issued"`
	CAs    []CA      `json:"cas"`
}

// A CA stays listed for some time after its removal, so that a replica which
// still has it is known to be late.
type CA struct {
	SHA256  string    `json:"sha256"`
	Added   time.Time `json:"added"`
	Dropped time.Time `json:"dropped,omitzero"`
}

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
	encoded, _ := json.Marshal(r) // Its times came from JSON, a certificate or the clock.
	return string(encoded)
}

func fingerprint(ca *x509.Certificate) string { return fmt.Sprintf("%x", sha256.Sum256(ca.Raw)) }
