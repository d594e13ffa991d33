package trust

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Quote makes text from a certificate or an object safe for logs and
// terminals. It keeps as much as the longest DNS name.
func Quote(text string) string { return fmt.Sprintf("%.253q", text) }

// Name quotes the subject of cert. cert-manager leaves subjects empty, and then it
// quotes the first alternative name.
func Name(cert *x509.Certificate) string {
	if subject := cert.Subject.String(); subject != "" {
		return Quote(subject)
	}
	if names := AltNames(cert); len(names) > 0 {
		return Quote(names[0])
	}
	return "with no name"
}

// AltNames returns every kind of subject alternative name.
func AltNames(cert *x509.Certificate) []string {
	names := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	return append(names, cert.EmailAddresses...)
}

// List describes the first few items for a message, and counts the rest.
func List[T any](items []T, describe func(T) string) string {
	const limit = 4
	if len(items) == 0 {
		return "none"
	}
	var texts []string
	for _, item := range items[:min(len(items), limit)] {
		texts = append(texts, describe(item))
	}
	text := strings.Join(texts, ", ")
	if len(items) > limit {
		text += fmt.Sprintf(" and %d more", len(items)-limit)
	}
	return text
}

// Date formats a time for a message.
func Date(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// OutOfDate completes a sentence about cert, or is empty while it is in date.
func OutOfDate(cert *x509.Certificate, now time.Time) string {
	switch {
	case now.Before(cert.NotBefore):
		return "is not valid until " + Date(cert.NotBefore)
	case now.After(cert.NotAfter):
		return "expired at " + Date(cert.NotAfter)
	default:
		return ""
	}
}
