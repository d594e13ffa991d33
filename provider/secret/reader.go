package secret

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// maxKeysListed bounds the keys that an error suggests.
const maxKeysListed = 10

// A reader turns the successive versions of one Secret into content.
//
// A bundle that the content does not list leaves service, and one that it lists
// with an error keeps its last good CAs. So the reader remembers whether the
// Secret has held a bundle, and goes on listing that when it is missing.
type reader struct {
	description string
	keys        Keys
	caOnly      bool

	// hadCAs is set once the Secret has held a usable bundle.
	hadCAs bool
	// hadCRL is set if the last version that was read had the key for CRLs.
	hadCRL bool
	// dropAt is when the CAs of a deleted Secret go. It is zero if they stay.
	dropAt time.Time
}

func newReader(description string, opts Options) *reader {
	return &reader{description: description, keys: opts.Keys, caOnly: opts.CAOnly}
}

// remember notes what the current version of the Secret holds.
func (r *reader) remember(data map[string][]byte) {
	if !r.hadCAs {
		_, _, err := pemread.Bundle(pemread.Input{Data: data[r.keys.CA]})
		r.hadCAs = err == nil
	}
	_, hasCRL := data[r.keys.CRL]
	r.hadCRL = hasCRL && r.keys.CRL != r.keys.CA
	r.dropAt = time.Time{}
}

// addData adds the parts of a Secret that exists to content.
func (r *reader) addData(content *provider.Content, data map[string][]byte) {
	ca := r.blob(data, r.keys.CA)
	if !r.caOnly {
		pair := provider.Pair{Cert: r.blob(data, r.keys.Cert), Key: r.blob(data, r.keys.Key)}
		if pair.Cert.Err != nil && pair.Key.Err != nil && ca.Err == nil {
			pair.Cert.Err = fmt.Errorf("%w; if it is meant to hold only CAs, set CAOnly", pair.Cert.Err)
		}
		content.Pairs = append(content.Pairs, pair)
	}
	if r.hadCRL {
		ca.CRLs = []provider.Blob{{Name: r.name(r.keys.CRL), Data: data[r.keys.CRL]}}
	}
	if ca.Err != nil {
		ca.Err = r.noteKeptCAs(ca.Err)
	}
	if ca.Err == nil || r.expectsBundle() {
		content.CAs = append(content.CAs, ca)
	}
}

// addAbsence adds the parts of a Secret that does not exist to content.
//
// Deleting one of several Secrets is a way to stop trusting its CAs, so they go
// after a grace, in which it can be created again. The last CAs never go, since
// that would refuse every peer.
func (r *reader) addAbsence(content *provider.Content, othersHaveCAs bool, now time.Time) {
	err := serving.Because(provider.ReasonNotFound, fmt.Errorf("%s does not exist", r.description))
	if !othersHaveCAs {
		r.dropAt = time.Time{}
		r.addError(content, err)
		return
	}
	if r.hadCAs || r.hadCRL {
		if r.dropAt.IsZero() {
			r.dropAt = now.Add(trust.Grace)
		}
		if now.Before(r.dropAt) {
			r.addError(content, err)
			return
		}
		r.hadCAs = false
		r.hadCRL = false
		r.dropAt = time.Time{}
	}
	if r.caOnly {
		// Listing the bundle with this error would keep its CAs in service.
		content.Conditions = append(content.Conditions, engine.Failure(provider.ReasonNotFound, r.name(r.keys.CA), err))
		return
	}
	r.addError(content, err)
}

// addError adds the parts of a Secret that cannot be read to content, each with err.
func (r *reader) addError(content *provider.Content, err error) {
	if !r.caOnly {
		content.Pairs = append(content.Pairs, provider.Pair{
			Cert: provider.Blob{Name: r.name(r.keys.Cert), Err: err},
			Key:  provider.Blob{Name: r.name(r.keys.Key), Err: err},
		})
	}
	if r.expectsBundle() {
		content.CAs = append(content.CAs, provider.Blob{Name: r.name(r.keys.CA), Err: r.noteKeptCAs(err)})
	}
}

// expectsBundle reports whether a missing bundle is an error. A Secret with a
// pair need not have one.
func (r *reader) expectsBundle() bool { return r.caOnly || r.hadCAs || r.hadCRL }

// noteKeptCAs adds to the error of a missing bundle what becomes of its CAs.
func (r *reader) noteKeptCAs(err error) error {
	switch {
	case !r.hadCAs:
		return err
	case r.dropAt.IsZero():
		return fmt.Errorf("%w; the CAs that it held stay trusted", err)
	default:
		return fmt.Errorf("%w; the CAs that it held stay trusted until %s", err, trust.Date(r.dropAt))
	}
}

// blob returns the value of key, or an error if that is missing or blank.
func (r *reader) blob(data map[string][]byte, key string) provider.Blob {
	blob := provider.Blob{Name: r.name(key)}
	value, exists := data[key]
	switch {
	case !exists:
		blob.Err = serving.Because(provider.ReasonInvalidContent, fmt.Errorf("%s has no key %q (%s)", r.description, key, listKeys(data)))
	case len(bytes.TrimSpace(value)) == 0:
		blob.Err = serving.Because(provider.ReasonInvalidContent, fmt.Errorf("%s is empty", blob.Name))
	default:
		blob.Data = value
	}
	return blob
}

func (r *reader) name(key string) string { return fmt.Sprintf("%s[%s]", r.description, key) }

func listKeys(data map[string][]byte) string {
	keys := slices.Sorted(maps.Keys(data))
	switch {
	case len(keys) == 0:
		return "it is empty"
	case len(keys) > maxKeysListed:
		return fmt.Sprintf("it has %q and %d more", keys[:maxKeysListed], len(keys)-maxKeysListed)
	default:
		return fmt.Sprintf("it has %q", keys)
	}
}
