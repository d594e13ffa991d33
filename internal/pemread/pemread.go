// Package pemread reads certificates and keys as people really save them.
//
// [KeyPair] stands in for [tls.X509KeyPair] and [Bundle] for
// [x509.CertPool.AppendCertsFromPEM]. Both see through changes that lose
// nothing, such as encodings, indentation and order, and never pass over a
// certificate that is cut off or damaged.
//
// An error names the input, the cause and the cure. Apart from the name it is
// made of fixed text and numbers, because any byte of an input may be part of
// a key. Nothing here reads the clock, so validity dates are left to the caller.
package pemread

import "fmt"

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

// blocks returns at least one block, or an error.
func (in Input) blocks(maxSize, maxBlocks int) ([]block, error) {
	if len(in.Data) > maxSize {
		return nil, fmt.Errorf("%s: is larger than the limit of %d MiB; %s", in.Name, maxSize>>20, cureTooLarge)
	}
	blocks := scan(in.Data, maxBlocks)
	if len(blocks) > maxBlocks {
		return nil, fmt.Errorf("%s: holds more than the limit of %d blocks; %s", in.Name, maxBlocks, cureTooLarge)
	}
	if len(blocks) == 0 {
		return nil, fmt.Errorf("%s: %s", in.Name, whyNoBlocks(in.Data))
	}
	return blocks, nil
}
