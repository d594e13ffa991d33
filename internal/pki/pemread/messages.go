package pemread

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// The error for a skipped block of a bundle may match these with [errors.Is].
var (
	// ErrDamaged is a certificate that was corrupted or cut, as opposed to a
	// block that was left out on purpose.
	ErrDamaged = errors.New("damaged certificate")
	// ErrCRL is a revocation list.
	ErrCRL = errors.New("revocation list")
)

// These are the parts of messages that are used more than once. No command in a
// message writes to a name that FILE is likely to have, because openssl empties
// its output before it reads its input.
const (
	cureTooLarge = "check that it is the right file, and remove what is not needed"
	cureRestore  = "copy it again from its source"
	cureSSH      = "TLS needs the key that the certificate was issued for, as PKCS#8, PKCS#1 or SEC 1"

	problemTruncated = "is truncated; if nothing is still writing it, " + cureRestore
	problemEncrypted = `is an encrypted private key; decrypt it with "openssl pkey -in FILE -out decrypted.key"`
	problemLead      = "is ignored, as by other programs, because its BEGIN line has text before it; remove that text or the whole block"
	problemUnmarked  = `is still base64, or its BEGIN line is missing or damaged; restore that line, or decode it with "base64 -d" ` +
		"(in a Secret, data takes base64 once and stringData takes plain text)"
)

// why says what is wrong with b where a certificate is wanted.
func (b block) why() string {
	switch label := b.label; {
	case b.problem != "":
		return b.problem
	case b.isCertificate():
		return b.caveat
	case label == labelEncrypted:
		return problemEncrypted
	case label == labelOpenSSH:
		return "is an OpenSSH private key; " + cureSSH
	case b.isKey():
		return "is a private key, not a certificate; keep keys away from anything that is handed to peers"
	case strings.HasSuffix(label, "PUBLIC KEY"):
		return "is a public key; use the certificate and the private key that belong to it"
	case strings.HasSuffix(label, "CERTIFICATE REQUEST"):
		return "is a certificate request; have a CA sign it, and use the certificate that comes back"
	case label == labelTrusted:
		return `is a TRUSTED CERTIFICATE, whose OpenSSL trust settings Go cannot honour; to use it without them, rewrite it with "openssl x509 -in FILE"`
	case label == labelCRL:
		return "is a revocation list (CRL), not a certificate; revocation is not enforced by the API server, so to shut a server out, replace its CA"
	case label == "PKCS7", label == "CMS":
		return `is a PKCS#7 container; convert it with "openssl pkcs7 -print_certs -in FILE" (add "-inform DER" if it is binary)`
	case label == "PKCS12":
		return `is a PKCS#12 archive; convert it with "openssl pkcs12 -nodes -in FILE -out converted.pem"`
	case label == labelKeystore:
		return `is a Java keystore; convert it with "keytool -importkeystore -srckeystore FILE -destkeystore converted.p12 -deststoretype PKCS12", ` +
			`then "openssl pkcs12 -nodes -in converted.p12 -out converted.pem"`
	}
	return "is a PEM block of another type; if it is a certificate, write CERTIFICATE in its BEGIN and END lines"
}

var (
	sshKey     = regexp.MustCompile(`^(ssh-|ecdsa-sha2-|sk-ssh-|sk-ecdsa-|---- BEGIN SSH2|PuTTY-User-Key-File)`)
	onlyBase64 = regexp.MustCompile(`^"?[A-Za-z0-9+/]{60}[A-Za-z0-9+/=\s]*"?$`)
)

// whyNoBlocks says what an input without any block seems to be.
func whyNoBlocks(text string) string {
	text = strings.TrimSpace(text)
	switch {
	case text == "":
		return "is empty; check that whatever issues the certificate has written it"
	case sshKey.MatchString(text):
		return "is an SSH key; " + cureSSH
	case onlyBase64.MatchString(text):
		return problemUnmarked
	}
	return `holds no PEM or DER data; check that it is the right file, with a line that starts "-----BEGIN"`
}

// A blockError has a text of its own, and matches the sentinels in kinds.
type blockError struct {
	text  string
	kinds []error
}

func (e *blockError) Error() string { return e.text }

func (e *blockError) Is(target error) bool { return slices.Contains(e.kinds, target) }

// errorAt says that b, a block of in, has problem.
func (in Input) errorAt(b block, problem string) *blockError {
	place := fmt.Sprintf("block %d", b.number)
	if b.line > 1 {
		place += fmt.Sprintf(" (line %d)", b.line)
	}
	err := &blockError{text: fmt.Sprintf("%s: %s %s", in.Name, place, problem)}
	switch {
	case b.damaged:
		err.kinds = []error{ErrDamaged}
	case b.label == labelCRL:
		err.kinds = []error{ErrCRL}
	}
	return err
}

// unusable says why b, a block of in, is no usable certificate.
func (in Input) unusable(b block) error { return in.errorAt(b, b.why()) }

// warnings explains each of blocks, up to a limit. One last warning stands for the
// rest, and matches every sentinel that they would.
func (in Input) warnings(blocks []block) []error {
	var list []error
	for _, b := range blocks[:min(len(blocks), maxSkipped)] {
		list = append(list, in.unusable(b))
	}
	if len(blocks) <= maxSkipped {
		return list
	}
	rest := blocks[maxSkipped:]
	summary := &blockError{text: fmt.Sprintf("%s: skipped %d more; repair the blocks listed to see the rest", in.Name, len(rest))}
	for _, b := range rest {
		summary.kinds = append(summary.kinds, in.errorAt(b, "").kinds...)
	}
	return append(list, summary)
}

// missing explains why blocks lack what is wanted, by the block most likely to
// have been meant as that. other names the other half of a pair, and isOther
// recognises it.
func (in Input) missing(blocks []block, wanted, other string, isOther func(block) bool) error {
	for _, b := range blocks {
		if !isOther(b) && !b.isParameters() {
			return in.unusable(b)
		}
	}
	if slices.ContainsFunc(blocks, isOther) {
		return fmt.Errorf("%s: holds a %s but no %s; check that the certificate and key are not swapped, or one given twice", in.Name, other, wanted)
	}
	return fmt.Errorf("%s: holds no %s, only PEM blocks of other types; check that it is the right file", in.Name, wanted)
}
