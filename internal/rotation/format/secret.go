package format

import (
	"crypto"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

// version is the layout of the Secret that this code writes. Every later release must read it.
const version = 1

// A record is the content of [KeyRecord]. It gives the CAs of ca.crt their roles, by fingerprint.
type record struct {
	Version  int      `json:"version"`
	Signer   string   `json:"signer,omitempty"`
	Next     string   `json:"next,omitempty"`
	Previous []string `json:"previous,omitempty"`
	History
}

// A Secret is one version of a Kubernetes Secret, parsed as far as it can be. It
// may be anybody's: package adopt judges whether it is this server's.
type Secret struct {
	// Object is nil if the Secret does not exist.
	Object *corev1.Secret
	// Leaf is the pair in tls.crt and tls.key, or nil.
	Leaf *KeyPair
	// CAs are the certificates in ca.crt.
	CAs []*x509.Certificate

	// The fields below are set only for the CA's Secret.

	// CRLs are the revocation lists in ca.crt, as PEM.
	CRLs []byte
	// VersionErr is set if a newer release wrote the Secret. The rest is then empty.
	VersionErr error
	// Recorded is set if there is a record, and the keys agree with it.
	Recorded bool
	// State is what the Secret amounts to. Unless Recorded is set, it is what can be
	// made of a CA with its key, and nil if there is none.
	State *State
	// History and Ledger are as they are stored, even if the keys contradict them.
	History History
	Ledger  Ledger
	// Named has the fingerprints of the CAs to which the record gives a role.
	Named []string

	// signedBy saves checking the signature of Leaf in each decision.
	signedBy map[string]bool
}

// ReadExtra parses the Secret of an extra certificate, which may be nil.
func ReadExtra(object *corev1.Secret) *Secret {
	s := &Secret{Object: object, signedBy: map[string]bool{}}
	if object != nil {
		s.Leaf = ReadPair(object.Data[KeyCert], object.Data[KeyKey])
		s.CAs = pemread.Salvage(object.Data[KeyCAs])
	}
	return s
}

// Read parses the CA's Secret, which may be nil.
func Read(object *corev1.Secret) *Secret {
	s := ReadExtra(object)
	if object == nil {
		return s
	}
	s.CRLs = pemread.SalvageCRLs(object.Data[KeyCAs])
	s.VersionErr = checkVersion(object.Data[KeyRecord])
	if s.VersionErr != nil {
		return s
	}

	// A damaged record counts as none. So does a damaged ledger, whose loss only
	// means that the CAs in doubt stay in the bundles.
	rec := decodeOrZero[record](object.Data[KeyRecord])
	s.Ledger = decodeOrZero[Ledger](object.Data[keyLedger])
	s.History = rec.History
	s.Named = without(append([]string{rec.Signer, rec.Next}, rec.Previous...), "")

	state := s.stateFromKeys(rec)
	if state == nil {
		return s
	}
	s.Recorded = rec.hasRolesOf(state.record())
	if s.Recorded || state.Signer != nil {
		s.State = state
	}
	return s
}

// A versionHeader is read before the record, since a newer record may not fit our type.
type versionHeader struct {
	Version int `json:"version"`
}

func checkVersion(data []byte) error {
	header := decodeOrZero[versionHeader](data)
	if header.Version > version {
		return fmt.Errorf("it has format version %d, and this release of livecert knows only up to %d: upgrade", header.Version, version)
	}
	return nil
}

func decodeOrZero[T record | Ledger | scheduleNote | versionHeader](data []byte) T {
	var value, zero T
	if json.Unmarshal(data, &value) != nil {
		return zero
	}
	return value
}

// stateFromKeys goes by the private keys that the Secret holds, and by the record
// only for the other CAs. It returns nil if the keys allow nothing to be served.
func (s *Secret) stateFromKeys(rec record) *State {
	data := s.Object.Data
	naming := NamingOf(s.Object)
	state := &State{
		Signer:       CAWithKey(s.CAs, data[KeyCAKey]),
		CRLs:         s.CRLs,
		StoredBundle: data[KeyCAs],
		History:      rec.History,
		Ledger:       s.Ledger,
	}
	next := CAWithKey(s.CAs, data[keyNextKey])
	if next != nil && naming.IsOwn(next.Cert()) && !trust.Contains(state.Signer.Certs(), next.Cert()) {
		state.Next = next
	}
	if state.Signer == nil {
		// A certificate that was adopted alone always has a CA staged to replace it.
		if s.Leaf == nil || state.Next == nil {
			return nil
		}
		state.Leaf = s.Leaf
	} else if s.Leaf != nil && trust.Anchors(state.Signer.Cert(), s.Leaf.Chain) {
		state.Leaf = s.Leaf
	}

	// If the record is this signer's, then a CA with our subject that the record does
	// not know is another cluster's.
	recordApplies := rec.Version == version && rec.Signer == state.record().Signer
	for _, ca := range trust.Without(s.CAs, trust.Union(state.Signer.Certs(), state.Next.Certs())) {
		id := trust.Fingerprint(ca)
		mayHaveSigned := !recordApplies || rec.IsRetired(ca) || rec.Next == id
		if slices.Contains(rec.Previous, id) || (naming.IsOwn(ca) && mayHaveSigned) {
			state.Previous = append(state.Previous, ca)
		} else {
			state.Unrelated = append(state.Unrelated, ca)
		}
	}
	state.Cross = findCross(state, data[keyCross])
	return state
}

// ReadPair returns the certificate chain in certPEM with its key, or nil if they are no pair.
func ReadPair(certPEM, keyPEM []byte) *KeyPair {
	pair, err := pemread.KeyPair(pemread.Input{Name: KeyCert, Data: certPEM}, pemread.Input{Name: KeyKey, Data: keyPEM})
	if err != nil {
		return nil
	}
	key, ok := pair.TLS.PrivateKey.(crypto.Signer)
	if !ok {
		return nil
	}
	return &KeyPair{Chain: pair.Chain, Key: key, CertPEM: certPEM, KeyPEM: keyPEM}
}

// CAWithKey returns the CA among cas that keyPEM belongs to, or nil.
func CAWithKey(cas []*x509.Certificate, keyPEM []byte) *KeyPair {
	key, err := pemread.PrivateKey(pemread.Input{Data: keyPEM})
	if err != nil {
		return nil
	}
	public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	if !ok {
		return nil
	}
	for _, ca := range cas {
		maySign := ca.KeyUsage == 0 || ca.KeyUsage&x509.KeyUsageCertSign != 0
		if ca.IsCA && maySign && public.Equal(ca.PublicKey) {
			return &KeyPair{Chain: []*x509.Certificate{ca}, Key: key, KeyPEM: keyPEM}
		}
	}
	return nil
}

// findCross looks for the signer's cross-certificate in crossPEM, and then for its copy in the leaf's chain.
func findCross(state *State, crossPEM []byte) *x509.Certificate {
	if state.Signer == nil {
		return nil
	}
	candidates := pemread.Salvage(crossPEM)
	if state.Leaf != nil {
		candidates = append(candidates, state.Leaf.Chain[1:]...)
	}
	for _, cert := range candidates {
		hasSignersKey := slices.Equal(cert.RawSubjectPublicKeyInfo, state.Signer.Cert().RawSubjectPublicKeyInfo)
		signedIt := func(ca *x509.Certificate) bool { return trust.Signed(ca, cert) }
		if hasSignersKey && slices.ContainsFunc(state.Previous, signedIt) {
			return cert
		}
	}
	return nil
}

// LeafIsFrom says whether ca itself signed the stored leaf.
func (s *Secret) LeafIsFrom(ca *x509.Certificate) bool {
	if s.Leaf == nil {
		return false
	}
	signed, known := s.signedBy[string(ca.Raw)]
	if !known {
		signed = trust.Signed(ca, s.Leaf.Cert())
		s.signedBy[string(ca.Raw)] = signed
	}
	return signed
}

// Progress is a value that changes with each step of a rotation, and not with a repair.
type Progress struct {
	generation int
	phase      provider.Phase
}

// Progress is zero unless the Secret is Recorded.
func (s *Secret) Progress() Progress {
	if !s.Recorded {
		return Progress{}
	}
	return Progress{s.State.Generation, s.State.Phase()}
}

func (s *State) record() record {
	rec := record{Version: version, Previous: trust.Fingerprints(s.Previous), History: s.History}
	if s.Signer != nil {
		rec.Signer = trust.Fingerprint(s.Signer.Cert())
	}
	if s.Next != nil {
		rec.Next = trust.Fingerprint(s.Next.Cert())
	}
	return rec
}

func (r record) hasRolesOf(other record) bool {
	samePrevious := slices.Equal(slices.Sorted(slices.Values(r.Previous)), slices.Sorted(slices.Values(other.Previous)))
	return r.Version == other.Version && r.Signer == other.Signer && r.Next == other.Next && samePrevious
}

// Data returns the value of each key that storing s sets. A nil value removes its key.
func (s *State) Data() (map[string][]byte, error) {
	data := s.LeafData(s.Leaf)
	for _, key := range []string{KeyCAKey, keyNextKey, keyCross, keyLedger, keyCheckpoint} {
		data[key] = nil
	}
	if s.Signer != nil {
		data[KeyCAKey] = s.Signer.KeyPEM
	}
	if s.Next != nil {
		data[keyNextKey] = s.Next.KeyPEM
	}
	if s.Cross != nil {
		data[keyCross] = pemread.EncodeCertificates(s.Cross)
	}

	var err error
	data[KeyRecord], err = json.Marshal(s.record())
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", KeyRecord, err)
	}
	if !s.Ledger.Equal(Ledger{}) {
		data[keyLedger], err = json.Marshal(s.Ledger)
		if err != nil {
			return nil, fmt.Errorf("encode %s: %w", keyLedger, err)
		}
	}
	return data, nil
}

// LeafData returns the keys that a workload mounts: leaf, and the CAs of s. If leaf
// is nil, the stored pair is left as it is.
func (s *State) LeafData(leaf *KeyPair) map[string][]byte {
	data := map[string][]byte{KeyCAs: s.Bundle()}
	if leaf != nil {
		data[KeyCert] = leaf.CertPEM
		data[KeyKey] = leaf.KeyPEM
	}
	return data
}
