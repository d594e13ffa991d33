// Package pemread reads certificates, keys and CRLs as people really save them.
//
// [KeyPair] stands in for [tls.X509KeyPair], and [Bundle] for
// [x509.CertPool.AppendCertsFromPEM]. What those load whole, these load alike.
// A block that those skip is never served or trusted without a warning, unless
// only white space or a byte-order mark hides it.
//
// An input is first split into blocks (pemread.go, pem.go, der.go), each of which
// knows what is wrong with it. The readers then decide what a bad block means.
// These are errors everywhere:
//
//   - an input with nothing usable, such as a placeholder, base64 twice over,
//     PKCS#12, a Java keystore, an encrypted or SSH key, or swapped files;
//   - mixed encodings, UTF-16 without a byte-order mark, or DER joined to PEM;
//   - an input that ends inside a block.
//
// The rest depends on whether the input is a chain or a CA bundle:
//
//	The block                              In a chain          In a bundle
//	A damaged certificate                  error               skipped
//	Text before BEGIN, or another type     skipped             skipped
//	A private key                          used or ignored     skipped
//	A CRL                                  ignored             see ReadTrust
//	A certificate with PEM headers         served              skipped
//	Text after the END marker              served, warning     trusted, warning
//	A negative serial, an unknown curve    error for a leaf;   skipped
//	                                       else served, warning
//
// Each skipped block has a warning. A file that is cut exactly between two blocks
// looks complete.
//
// An error names the input, the cause and the cure. Apart from the name it is
// made of fixed text and numbers, because any byte of an input may be part of
// a key. Nothing here reads the clock, so validity dates are left to the caller.
package pemread
