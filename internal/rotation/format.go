package rotation

import (
	"crypto"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/provider"
)

// formatVersion is the layout of the Secret that this code writes. Every later
// release must read it; docs/rotator-format.md describes it.
const formatVersion = 1

// The keys of the Secret.
const (
	keyCert    = corev1.TLSCertKey
	keyKey     = corev1.TLSPrivateKeyKey
	keyCAs     = "ca.crt"
	keyCAKey   = "ca.key"
	keyNextKey = "next-ca.key"
	keyCross   = "cross.crt"
	keyRecord  = "livecert.json"
	// These are apart from the record, whose unknown fields a write drops.
	keyCheckpoint = "livecert-checkpoint.json"
	keyLedger     = "livecert-ledger.json"
	// keyCRLs is only read.
	keyCRLs = "ca.crl"
)

// record is the content of keyRecord. It names CAs of ca.crt by fingerprint.
type record struct {
	Version  int      `json:"version"`
	Signer   string   `json:"signer,omitempty"`
	Next     string   `json:"next,omitempty"`
	Previous []string `json:"previous,omitempty"`
	History
}

// Stored is a Secret, as far as it can be understood.
type Stored struct {
	// Object is nil if the Secret does not exist.
	Object *corev1.Secret
	// Refusal says why the Secret must not be written.
	Refusal error
	// foreign is set if one cause of Refusal is content that is not known to be ours.
	foreign bool
	// Leaf and CAs are whatever tls.crt, tls.key and ca.crt hold.
	Leaf *KeyPair
	CAs  []*x509.Certificate

	// State is nil if the Secret has neither a CA with its key nor a complete record.
	State *State
	// Recorded is set if the record and the keys agree. Without it, State is
	// what can be made of someone else's Secret, or of a damaged one.
	Recorded bool
	// history and the named CAs are from the record, even one that the keys contradict.
	history History
	named   []string
	ledger  ledger
	// crlPEM has the revocation lists of ca.crt, which any next State keeps.
	crlPEM []byte
	// signerErr says why an adopted signer cannot issue our certificates.
	signerErr error

	// signedBy caches signature checks on Leaf, by the CA's fingerprint.
	signedBy map[string]bool
}

// ReadExtra reads the Secret of an extra certificate. It may be nil.
func (c *Config) ReadExtra(secret *corev1.Secret) *Stored {
	stored := readCommon(secret)
	if secret != nil {
		stored.refuse(c.checkContent(stored, evidence{}), c.extraRefusal(secret, stored.holdsForeignLeaf()))
	}
	return stored
}

// ReadMain reads the CA's Secret. It may be nil.
func (c *Config) ReadMain(secret *corev1.Secret) *Stored { return c.readMain(secret, nil) }

func (c *Config) readMain(secret *corev1.Secret, before map[string][]byte) *Stored {
	stored := readCommon(secret)
	if secret == nil {
		return stored
	}
	stored.crlPEM = pemread.SalvageCRLs(secret.Data[keyCAs])
	// The version comes first, since a newer record may not fit our type.
	var header struct {
		Version int `json:"version"`
	}
	if json.Unmarshal(secret.Data[keyRecord], &header) == nil && header.Version > formatVersion {
		stored.Refusal = fmt.Errorf("it has format version %d, and this release of livecert knows only up to %d: upgrade", header.Version, formatVersion)
		return stored
	}
	managed := *stored
	c.readState(&managed)
	named := filter(stored.CAs, func(ca *x509.Certificate) bool { return slices.Contains(managed.named, fingerprint(ca)) })
	if stored.refuse(c.checkContent(stored, evidence{named, before}), c.refusal(secret, managed.holdsForeignLeaf())); stored.Refusal != nil {
		return stored
	}
	return &managed
}

// readState fills in what only the CA's Secret has.
func (c *Config) readState(stored *Stored) {
	secret := stored.Object
	var rec record
	if json.Unmarshal(secret.Data[keyRecord], &rec) != nil {
		rec = record{}
	}
	stored.history = rec.History
	stored.named = slices.DeleteFunc(append([]string{rec.Signer, rec.Next}, rec.Previous...), func(id string) bool { return id == "" })
	if json.Unmarshal(secret.Data[keyLedger], &stored.ledger) != nil {
		stored.ledger = ledger{} // The CAs in doubt stay.
	}

	state := &State{
		Signer:    caFor(secret.Data[keyCAKey], stored.CAs),
		Next:      caFor(secret.Data[keyNextKey], stored.CAs),
		History:   rec.History,
		ledger:    stored.ledger,
		bundlePEM: secret.Data[keyCAs],
		crlPEM:    stored.crlPEM,
	}
	if state.Next != nil && (!c.owns(state.Next.Cert()) || contains(certOf(state.Signer), state.Next.Cert())) {
		state.Next = nil
	}
	if stored.Leaf != nil && (state.Signer == nil || anchors(state.Signer.Cert(), stored.Leaf.Chain)) {
		state.Leaf = stored.Leaf
	}
	if state.Signer == nil && (state.Next == nil || state.Leaf == nil) {
		return
	}
	// Beside a record, a CA with our subject that it does not know is another cluster's.
	hasRecord := rec.Version == formatVersion && rec.Signer == state.record().Signer
	for _, ca := range stored.CAs {
		switch {
		case contains(certOf(state.Signer), ca), contains(certOf(state.Next), ca):
		case slices.Contains(rec.Previous, fingerprint(ca)),
			c.owns(ca) && (!hasRecord || rec.isRetired(ca) || rec.Next == fingerprint(ca)):
			state.Previous = append(state.Previous, ca)
		default:
			state.Bystanders = append(state.Bystanders, ca)
		}
	}
	state.Cross = crossFor(secret.Data[keyCross], state)

	actual := state.record()
	samePrevious := slices.Equal(slices.Sorted(slices.Values(rec.Previous)), slices.Sorted(slices.Values(actual.Previous)))
	stored.Recorded = rec.Version == formatVersion && rec.Signer == actual.Signer && rec.Next == actual.Next && samePrevious
	if stored.Recorded || state.Signer != nil {
		stored.State = state
	}
	if state.Signer != nil && !c.owns(state.Signer.Cert()) {
		stored.signerErr = c.checkSigner(state.Signer, state.Leaf)
	}
}

func readCommon(secret *corev1.Secret) *Stored {
	stored := &Stored{Object: secret, signedBy: map[string]bool{}}
	if secret == nil {
		return stored
	}
	stored.CAs = pemread.Salvage(secret.Data[keyCAs])
	certPEM, keyPEM := secret.Data[keyCert], secret.Data[keyKey]
	if pair, err := pemread.KeyPair(pemread.Input{Name: keyCert, Data: certPEM}, pemread.Input{Name: keyKey, Data: keyPEM}); err == nil {
		if key, ok := pair.TLS.PrivateKey.(crypto.Signer); ok {
			stored.Leaf = &KeyPair{Chain: pair.Chain, Key: key, CertPEM: certPEM, KeyPEM: keyPEM}
		}
	}
	return stored
}

// caFor returns the CA among cas that keyPEM belongs to, or nil.
func caFor(keyPEM []byte, cas []*x509.Certificate) *KeyPair {
	key, err := pemread.PrivateKey(pemread.Input{Data: keyPEM})
	if err != nil {
		return nil
	}
	public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	for _, ca := range cas {
		maySign := ca.IsCA && (ca.KeyUsage == 0 || ca.KeyUsage&x509.KeyUsageCertSign != 0)
		if ok && maySign && public.Equal(ca.PublicKey) {
			return &KeyPair{Chain: []*x509.Certificate{ca}, Key: key, KeyPEM: keyPEM}
		}
	}
	return nil
}

// crossFor finds the signer's cross-certificate in crossPEM or in the leaf's chain.
func crossFor(crossPEM []byte, state *State) *x509.Certificate {
	if state.Signer == nil {
		return nil
	}
	candidates := pemread.Salvage(crossPEM)
	if state.Leaf != nil {
		candidates = append(candidates, state.Leaf.Chain[1:]...)
	}
	for _, cert := range candidates {
		if string(cert.RawSubjectPublicKeyInfo) == string(state.Signer.Cert().RawSubjectPublicKeyInfo) &&
			slices.ContainsFunc(state.Previous, func(ca *x509.Certificate) bool { return signed(ca, cert) }) {
			return cert
		}
	}
	return nil
}

// Progress changes with each step of a rotation, and not with a repair.
type Progress struct {
	generation int
	phase      provider.Phase
}

// Progress is zero unless the Secret is sound.
func (s *Stored) Progress() Progress {
	if !s.Recorded {
		return Progress{}
	}
	return Progress{s.State.Generation, s.State.Phase()}
}

// issuedBy says whether ca signed the stored leaf itself.
func (s *Stored) issuedBy(ca *x509.Certificate) bool {
	if s.Leaf == nil {
		return false
	}
	id := fingerprint(ca)
	verdict, known := s.signedBy[id]
	if !known {
		verdict = signed(ca, s.Leaf.Cert())
		s.signedBy[id] = verdict
	}
	return verdict
}

func (s *State) record() record {
	rec := record{Version: formatVersion, History: s.History}
	if s.Signer != nil {
		rec.Signer = fingerprint(s.Signer.Cert())
	}
	if s.Next != nil {
		rec.Next = fingerprint(s.Next.Cert())
	}
	rec.Previous = fingerprints(s.Previous)
	return rec
}

// data returns the value of every key that is ours; nil removes a key.
func (s *State) data() (map[string][]byte, error) {
	rec, err := json.Marshal(s.record())
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", keyRecord, err)
	}
	data := leafData(s.Leaf, s.Bundle())
	data[keyRecord], data[keyCAKey], data[keyNextKey], data[keyCross] = rec, nil, nil, nil
	data[keyCheckpoint] = nil
	if data[keyLedger], err = s.ledger.encode(); err != nil {
		return nil, err
	}
	if s.Signer != nil {
		data[keyCAKey] = s.Signer.KeyPEM
	}
	if s.Next != nil {
		data[keyNextKey] = s.Next.KeyPEM
	}
	if s.Cross != nil {
		data[keyCross] = pemread.EncodeCertificates(s.Cross)
	}
	return data, nil
}

// leafData leaves the pair's keys alone if leaf is nil.
func leafData(leaf *KeyPair, bundle []byte) map[string][]byte {
	data := map[string][]byte{keyCAs: bundle}
	if leaf != nil {
		data[keyCert], data[keyKey] = leaf.CertPEM, leaf.KeyPEM
	}
	return data
}
