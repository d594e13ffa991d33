package pemread

import (
	"bytes"
	"fmt"
)

const (
	cureTooLarge = "check that it is the right file, and remove what is not needed"
	cureRestore  = "copy it again from its source"
	cureBase64   = `decode it with "base64 -d" (in a Secret, data takes base64 once and stringData takes plain text)`
	cureOpenSSH  = "TLS needs the key that the certificate was issued for, as PKCS#8, PKCS#1 or SEC 1"
	curePublic   = "use the certificate and the private key that belong to it"
)

// errorAt says that b, a block of in, has problem.
func (in Input) errorAt(b block, problem string) error {
	place := fmt.Sprintf("block %d", b.number)
	switch noun := b.kind.noun(); {
	case noun != "" && b.line > 1:
		place += fmt.Sprintf(" (%s, line %d)", noun, b.line)
	case noun != "":
		place += fmt.Sprintf(" (%s)", noun)
	case b.line > 1:
		place += fmt.Sprintf(" (line %d)", b.line)
	}
	return fmt.Errorf("%s: %s %s", in.Name, place, problem)
}

// unusable explains a block that is flawed or of a kind that TLS cannot use.
func (in Input) unusable(b block) error {
	if b.flaw != intact {
		return in.errorAt(b, b.flaw.problem())
	}
	problem := b.kind.problem()
	b.kind = kindUnknown // the problem names it
	return in.errorAt(b, problem)
}

// missing explains why blocks hold no certificate or key, as wanted names, by
// the block most likely to have been meant as one.
func (in Input) missing(blocks []block, wanted kind) error {
	var other kind
	for _, b := range blocks {
		switch {
		case wanted == kindCertificate && b.kind.isTLSKey():
			other = kindKey
		case wanted == kindKey && b.kind.isCertificate():
			other = kindCertificate
		case b.flaw != intact, b.kind != kindUnknown && b.kind != kindAccessory:
			return in.unusable(b)
		}
	}
	if other != kindUnknown {
		return fmt.Errorf("%s: holds a %s but no %s; check that the certificate and key are not swapped, or one given twice",
			in.Name, other.noun(), wanted.noun())
	}
	return fmt.Errorf("%s: holds no %s, only PEM blocks of other types; check that it is the right file", in.Name, wanted.noun())
}

func whyNoBlocks(data []byte) string {
	text := bytes.TrimSpace(normalize(data))
	switch {
	case len(text) == 0:
		return "is empty; check that whatever issues the certificate has written it"
	case hasPrefix(text, "ssh-", "ecdsa-sha2-", "sk-ssh-", "sk-ecdsa-", "---- BEGIN SSH2 PUBLIC"):
		return "is an OpenSSH public key; " + cureOpenSSH
	case hasPrefix(text, "PuTTY-User-Key-File", "---- BEGIN SSH2"):
		return "is an SSH key; " + cureOpenSSH
	case isStillBase64(text):
		return stillBase64.problem()
	}
	return `holds no PEM or DER data; check that it is the right file, with a line that starts "-----BEGIN"`
}

func (k kind) noun() string {
	switch {
	case k.isCertificate():
		return "certificate"
	case k.isPrivateKey():
		return "private key"
	}
	return ""
}

// No cure writes to a name that FILE is likely to have: openssl empties its
// output before it reads its input.
func (k kind) problem() string {
	switch k {
	case kindEncryptedKey:
		return `is an encrypted private key; decrypt it with "openssl pkey -in FILE -out decrypted.key"`
	case kindOpenSSHKey:
		return "is an OpenSSH private key; " + cureOpenSSH
	case kindKey:
		return "is a private key, not a certificate; keep keys away from anything that is handed to peers"
	case kindPublicKey:
		return "is a public key; " + curePublic
	case kindRequest:
		return "is a certificate request; have a CA sign it, and use the certificate that comes back"
	case kindPKCS7:
		return `is a PKCS#7 container; convert it with "openssl pkcs7 -print_certs -in FILE" (add "-inform DER" if it is binary)`
	case kindPKCS12:
		return `is a PKCS#12 archive; convert it with "openssl pkcs12 -nodes -in FILE -out converted.pem"`
	case kindJavaKeystore:
		return `is a Java keystore; convert it with "keytool -importkeystore -srckeystore FILE -destkeystore converted.p12 -deststoretype PKCS12", ` +
			`then "openssl pkcs12 -nodes -in converted.p12 -out converted.pem"`
	default:
		return "is not a certificate; remove it"
	}
}

func (f flaw) problem() string {
	switch f {
	case truncated:
		return "is truncated; if nothing is still writing it, " + cureRestore
	case badBegin:
		return "is damaged: its BEGIN line is missing or does not match its END line; " + cureRestore
	case badEnd:
		return "is damaged: its END line is incomplete or does not match its BEGIN line; " + cureRestore
	case badBase64:
		return "is damaged: its body is not valid base64; " + cureRestore
	case wrongLabel:
		return "has the wrong label; write CERTIFICATE in its BEGIN and END lines, or remove it"
	case halfCommented:
		return "is only partly commented out; comment out every line of it, or none"
	case stillBase64:
		return "is still base64, or has lost its BEGIN and END lines; restore those lines, or " + cureBase64
	default:
		return "is damaged: its content is not valid DER; " + cureRestore
	}
}
