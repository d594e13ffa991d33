// Package pemread reads certificates and keys as people really save them.
//
// [KeyPair] stands in for [tls.X509KeyPair] and [Bundle] for
// [x509.CertPool.AppendCertsFromPEM]. What those load whole, these load alike.
// A block that those skip is never served or trusted without a warning, unless
// only white space or a byte-order mark hides it.
//
// An error names the input, the cause and the cure. Apart from the name it is
// made of fixed text and numbers, because any byte of an input may be part of
// a key. Nothing here reads the clock, so validity dates are left to the caller.
package pemread

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxPairSize is the largest chain or key input, in bytes.
	MaxPairSize = 1 << 20
	// MaxBundleSize is the largest CA bundle, in bytes.
	MaxBundleSize = 8 << 20

	maxPairBlocks   = 2_000
	maxBundleBlocks = 20_000
	maxSkipped      = 20
	// Checking an RSA key is slow, and more than linear in its size.
	maxKeys    = 100
	maxKeySize = 16 << 10
)

// Input is the content of a file or of one key of a Secret. No result keeps a
// reference to Data.
type Input struct {
	// Name is a path or a description of the Secret's key, used in messages.
	Name string
	Data []byte
}

// A block is one thing found in an input.
type block struct {
	// label is the PEM type; for DER, the one that it would have.
	label      string
	der        []byte
	hasHeaders bool
	// text is what a PEM block was read from.
	text string
	// problem says why the block cannot be used, and caveat why it is used
	// only with a warning.
	problem, caveat string
	// damaged marks what may have been a certificate. cut marks the block that
	// the input stops in, as it does while a writer is still at work.
	damaged, cut bool
	// number counts from 1. line is 0 in DER.
	number, line int
}

const (
	labelCertificate = "CERTIFICATE"
	labelTrusted     = "TRUSTED CERTIFICATE"
	labelEncrypted   = "ENCRYPTED PRIVATE KEY"
	labelOpenSSH     = "OPENSSH PRIVATE KEY"
	labelCRL         = "X509 CRL"
	labelKeystore    = "JAVA KEYSTORE"
)

func (b block) isBinary() bool { return b.line == 0 }

func (b block) isCertificate() bool { return b.label == labelCertificate }

func (b block) isKey() bool {
	return strings.HasSuffix(" "+b.label, " PRIVATE KEY") && b.label != labelOpenSSH
}

// isParameters is true of what "openssl ecparam" and "dhparam" add to a file.
func (b block) isParameters() bool { return strings.HasSuffix(b.label, " PARAMETERS") }

// blocks returns at least one block, or an error.
func (in Input) blocks(maxSize, maxBlocks int) ([]block, error) {
	if len(in.Data) > maxSize {
		return nil, fmt.Errorf("%s: is larger than the limit of %d MiB; %s", in.Name, maxSize>>20, cureTooLarge)
	}
	text := decode(in.Data)
	if problem := whyMixed(in.Data, text); problem != "" {
		return nil, fmt.Errorf("%s: %s", in.Name, problem)
	}
	var blocks []block
	for b := range split(in.Data, text) {
		if len(blocks) == maxBlocks {
			return nil, fmt.Errorf("%s: holds more than the limit of %d blocks; %s", in.Name, maxBlocks, cureTooLarge)
		}
		b.number = len(blocks) + 1
		blocks = append(blocks, b)
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("%s: %s", in.Name, whyNoBlocks(text))
	}
	return blocks, nil
}

func decode(data []byte) string {
	// Neither decoder fails: half a character at the end becomes U+FFFD.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return strings.TrimSuffix(string(text), "\ufffd")
}

func split(data []byte, text string) iter.Seq[block] {
	if !strings.Contains(text, beginMarker) && holdsDER(data) {
		return derBlocks(data)
	}
	return pemBlocks(text)
}

// whyMixed refuses an input of which split would see only a part.
func whyMixed(data []byte, text string) string {
	markers := strings.Count(text, beginMarker)
	switch {
	case bytes.Count(bytes.ReplaceAll(data, []byte{0}, nil), []byte(beginMarker)) > markers:
		return "is UTF-16 without a byte-order mark, or mixes encodings; save all of it as UTF-8"
	case markers > 0 && holdsDER(data):
		return `mixes PEM with binary DER; convert the binary part with "openssl x509 -inform DER" or "openssl pkey -inform DER"`
	}
	return ""
}

// holdsDER looks for bytes that no text has: the type of a name's attribute,
// a key's version, or the identifiers of PKCS and of elliptic curve keys.
func holdsDER(data []byte) bool {
	return slices.ContainsFunc([]string{"\x06\x03\x55\x04", "\x02\x01\x00", "\x02\x01\x01", oidPKCS, "\x2a\x86\x48\xce\x3d"},
		func(mark string) bool { return bytes.Contains(data, []byte(mark)) })
}
