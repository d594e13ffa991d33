package pemread

import "strings"

// A block is one thing found in an input, in PEM or in binary form.
type block struct {
	kind kind
	flaw flaw
	der  []byte
	// number counts from 1. line is 0 where lines mean nothing.
	number, line int
}

// kind is what a block claims to hold.
type kind int

const (
	kindUnknown kind = iota
	// kindAccessory is harmless beside certificates and keys: parameters, CRLs.
	kindAccessory
	kindCertificate
	// kindTrustedCertificate may be followed by OpenSSL's trust settings.
	kindTrustedCertificate
	kindKey
	kindEncryptedKey
	kindOpenSSHKey
	kindPublicKey
	kindRequest
	kindPKCS7
	kindPKCS12
	kindJavaKeystore
)

func (k kind) isCertificate() bool { return k == kindCertificate || k == kindTrustedCertificate }

func (k kind) isTLSKey() bool { return k == kindKey || k == kindEncryptedKey }

func (k kind) isPrivateKey() bool { return k.isTLSKey() || k == kindOpenSSHKey }

func (k kind) isContainer() bool { return k == kindPKCS7 || k == kindPKCS12 || k == kindJavaKeystore }

// flaw is why a block's content cannot be used.
type flaw int

const (
	intact flaw = iota
	truncated
	badBegin
	badEnd
	badBase64
	badDER
	wrongLabel
	halfCommented
	stillBase64
)

// mayHideCertificate reports whether passing over b could shorten a chain.
func (b block) mayHideCertificate() bool {
	return b.kind.isCertificate() || b.kind.isContainer() || b.flaw == stillBase64
}

// cutOff returns the last block if the input stops inside it, as it does
// while a writer is still at work.
func cutOff(blocks []block) (block, bool) {
	last := blocks[len(blocks)-1]
	return last, last.flaw == truncated
}

// kindOfLabel takes a PEM label in upper case with its spaces removed.
func kindOfLabel(label string) kind {
	switch label {
	case "CERTIFICATE", "X509CERTIFICATE", "X.509CERTIFICATE":
		return kindCertificate
	case "TRUSTEDCERTIFICATE":
		return kindTrustedCertificate
	case "CERTIFICATEREQUEST", "NEWCERTIFICATEREQUEST":
		return kindRequest
	case "ENCRYPTEDPRIVATEKEY":
		return kindEncryptedKey
	case "OPENSSHPRIVATEKEY":
		return kindOpenSSHKey
	case "PKCS7", "CMS", "PKCS#7SIGNEDDATA":
		return kindPKCS7
	case "PKCS12":
		return kindPKCS12
	}
	switch {
	case strings.HasSuffix(label, "PRIVATEKEY"):
		return kindKey
	case strings.HasSuffix(label, "PUBLICKEY"):
		return kindPublicKey
	case strings.HasSuffix(label, "PARAMETERS"), label == "X509CRL":
		return kindAccessory
	}
	return kindUnknown
}
