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
	// maxSkipped bounds the warnings about one input.
	maxSkipped = 20
	// Keys have limits of their own, because checking an RSA key is slow, and takes
	// more than linear time in its size.
	maxKeys    = 100
	maxKeySize = 16 << 10
)

// Input is the content of a file or of one key of a Secret. No result keeps a
// reference to Data.
type Input struct {
	// Name is a path or a description of the Secret's key, used in messages.
	Name string
	// Data is PEM or DER.
	Data []byte
}

// A block is one thing found in an input.
type block struct {
	// label is the PEM type. For DER it is the type that the block would have.
	label string
	// der is nil if the block could not be decoded.
	der []byte
	// hasHeaders is set for a PEM block with "Name: value" lines.
	hasHeaders bool
	// text is what a PEM block was read from.
	text string

	// problem says why the block cannot be used. It completes "block 1 ...".
	problem string
	// caveat says why the block is used only with a warning.
	caveat string
	// damaged is set if it is unusable, and may have been a certificate.
	damaged bool
	// cut is set if the input stops inside it, as while a writer is still at work.
	cut bool

	// number is its position in the input, counted from 1.
	number int
	// line is where it begins, counted from 1. It is 0 in DER.
	line int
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

// blocks splits in, within some limits. It returns at least one block, or an error.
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

// decode returns data as UTF-8, going by its byte-order mark if it has one.
func decode(data []byte) string {
	// Neither decoder fails: half a character at the end becomes U+FFFD.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return strings.TrimSuffix(string(text), "\ufffd")
}

// split yields the blocks of an input, whose decoded form is text.
func split(data []byte, text string) iter.Seq[block] {
	if !strings.Contains(text, beginMarker) && holdsDER(data) {
		return derBlocks(data)
	}
	return pemBlocks(text)
}

// whyMixed explains why split would see only a part of an input. It is empty if
// split sees all.
func whyMixed(data []byte, text string) string {
	markers := strings.Count(text, beginMarker)
	// Without its zero bytes, ASCII text in UTF-16 is the same as in UTF-8.
	markersInAnyEncoding := bytes.Count(bytes.ReplaceAll(data, []byte{0}, nil), []byte(beginMarker))
	switch {
	case markersInAnyEncoding > markers:
		return "is UTF-16 without a byte-order mark, or mixes encodings; save all of it as UTF-8"
	case markers > 0 && holdsDER(data):
		return `mixes PEM with binary DER; convert the binary part with "openssl x509 -inform DER" or "openssl pkey -inform DER"`
	}
	return ""
}

// derMarks are bytes that certificates and keys have in DER, and that no text has.
var derMarks = []string{oidNameAttribute, version0, version1, oidPKCS, oidEllipticCurves}

func holdsDER(data []byte) bool {
	return slices.ContainsFunc(derMarks, func(mark string) bool { return bytes.Contains(data, []byte(mark)) })
}
