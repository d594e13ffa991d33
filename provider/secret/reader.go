package secret

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/livecert/livecert/internal/engine"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/provider"
)

// maxKeysListed bounds the keys that an error suggests.
const maxKeysListed = 10

var certificateKeyName = regexp.MustCompile(`(?i)cert|crt|key|tls|\.(cer|der|pem|p12|pfx|jks)$`)

// A reader turns the successive versions of one Secret into content. Whatever
// content does not list leaves service, so it remembers what the Secret has
// held and goes on listing that, with an error.
type reader struct {
	description string
	keys        Keys
	// caOnly is the user's word; seemsCAOnly is our guess, which a pair revokes.
	caOnly, seemsCAOnly bool
	hadPair, hadCAs     bool
	// hasCRL is set from when the key has content until it is removed.
	hasCRL bool
}

func newReader(description string, opts Options) *reader {
	return &reader{description: description, keys: opts.Keys, caOnly: opts.CAOnly}
}

func (r *reader) read(content *provider.Content, data map[string][]byte) {
	ca := r.blob(data, r.keys.CA)
	if ca.Err == nil && !r.hadCAs {
		_, _, err := pemread.Bundle(pemread.Input{Name: ca.Name, Data: ca.Data})
		r.hadCAs = err == nil
	}
	r.hadPair = r.hadPair || !isBlank(data[r.keys.Cert]) || !isBlank(data[r.keys.Key])
	r.seemsCAOnly = !r.hadPair && (r.seemsCAOnly || ca.Err == nil && !r.suggestsPair(data))

	if r.wantsPair() {
		content.Pairs = append(content.Pairs, provider.Pair{Cert: r.blob(data, r.keys.Cert), Key: r.blob(data, r.keys.Key)})
	}
	if ca.Err != nil && r.hadCAs {
		ca.Err = fmt.Errorf("%w; the CAs that it held stay trusted", ca.Err)
	}
	crl, exists := data[r.keys.CRL]
	if r.hasCRL = exists && r.keys.CRL != r.keys.CA && (r.hasCRL || !isBlank(crl)); r.hasCRL {
		ca.CRLs = []provider.Blob{r.blob(data, r.keys.CRL)}
	}
	if ca.Err == nil || r.wantsCAs() {
		content.CAs = append(content.CAs, ca)
	}
}

// fail lists the Secret's parts with the reason why it cannot be read.
func (r *reader) fail(content *provider.Content, err error) {
	if r.wantsPair() {
		content.Pairs = append(content.Pairs, provider.Pair{
			Cert: provider.Blob{Name: r.name(r.keys.Cert), Err: err},
			Key:  provider.Blob{Name: r.name(r.keys.Key), Err: err},
		})
	}
	if r.hadCAs {
		err = fmt.Errorf("%w; the CAs that it held stay trusted", err)
	}
	if r.wantsCAs() {
		content.CAs = append(content.CAs, provider.Blob{Name: r.name(r.keys.CA), Err: err})
	}
}

func (r *reader) wantsPair() bool { return !r.caOnly && !r.seemsCAOnly }

func (r *reader) wantsCAs() bool { return r.hadCAs || r.hasCRL || !r.wantsPair() }

// suggestsPair looks for placeholders and misnamed keys. Taking such a Secret
// for CA-only would make a server ready with nothing to serve.
func (r *reader) suggestsPair(data map[string][]byte) bool {
	for key, value := range data {
		if key == r.keys.CA {
			if bytes.Contains(value, []byte("PRIVATE KEY-----")) {
				return true
			}
		} else if key == r.keys.Cert || key == r.keys.Key ||
			key != r.keys.CRL && (certificateKeyName.MatchString(key) || bytes.Contains(value, []byte("-----BEGIN"))) {
			return true
		}
	}
	return false
}

func (r *reader) blob(data map[string][]byte, key string) provider.Blob {
	blob := provider.Blob{Name: r.name(key)}
	switch value, exists := data[key]; {
	case !exists:
		blob.Err = engine.Because(provider.ReasonInvalidContent, fmt.Errorf("%s has no key %q (%s)", r.description, key, listKeys(data)))
	case isBlank(value):
		blob.Err = engine.Because(provider.ReasonInvalidContent, fmt.Errorf("%s is empty", blob.Name))
	default:
		blob.Data = value
	}
	return blob
}

func (r *reader) name(key string) string { return fmt.Sprintf("%s[%s]", r.description, key) }

func isBlank(value []byte) bool { return len(bytes.TrimSpace(value)) == 0 }

func listKeys(data map[string][]byte) string {
	switch keys := slices.Sorted(maps.Keys(data)); {
	case len(keys) == 0:
		return "it is empty"
	case len(keys) > maxKeysListed:
		return fmt.Sprintf("it has %q and %d more", keys[:maxKeysListed], len(keys)-maxKeysListed)
	default:
		return fmt.Sprintf("it has %q", keys)
	}
}
