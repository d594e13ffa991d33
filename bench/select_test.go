package bench_test

import (
	"crypto/tls"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

// BenchmarkSNI has one certificate for each name, and asks for all in turn.
func BenchmarkSNI(b *testing.B) {
	for _, n := range rig.Sizes() {
		b.Run(fmt.Sprintf("names=%d", n), func(b *testing.B) {
			names := rig.Names(n)
			certs := rig.Issue(testcerts.NewCA("bench"), testcerts.ECDSA, names)
			questions := rig.Questions(b, names, certs)
			ours, bare := installed(static(b, certs)), bareMap(certs)
			b.Run("impl=livecert", func(b *testing.B) { rig.Lookups(b, ours, questions) })
			b.Run("impl=map", func(b *testing.B) { rig.Lookups(b, bare, questions) })
			b.Run("impl=crypto-tls", func(b *testing.B) { rig.Lookups(b, scan(certs), questions) })
		})
	}
}

func bareMap(certs []tls.Certificate) rig.GetCertificate {
	byName := make(map[string]*tls.Certificate, len(certs))
	for i := range certs {
		byName[certs[i].Leaf.DNSNames[0]] = &certs[i]
	}
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return byName[hello.ServerName], nil }
}

// scan is how crypto/tls chooses from Config.Certificates, which it does not export.
func scan(certs []tls.Certificate) rig.GetCertificate {
	return func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		for i := range certs {
			if hello.SupportsCertificate(&certs[i]) == nil {
				return &certs[i], nil
			}
		}
		return &certs[0], nil
	}
}

// BenchmarkSelect asks for the same ten names however many there are, so that
// it shows the growth of the work and not that of the processor's cache misses.
func BenchmarkSelect(b *testing.B) {
	for _, rule := range []struct {
		name  string
		build func(b *testing.B, names []string) (provider.CertificateProvider, []rig.Question)
	}{{"wildcard", wildcards}, {"key-type", twoKeyTypes}, {"issuer", preferredIssuer}, {"chain", chainOfThree}} {
		b.Run("by="+rule.name, func(b *testing.B) {
			for _, n := range rig.Sizes() {
				p, questions := rule.build(b, rig.Names(n))
				b.Run(fmt.Sprintf("names=%d", n), func(b *testing.B) { rig.Lookups(b, installed(p), questions[:10]) })
			}
		})
	}
}

func wildcards(b *testing.B, names []string) (provider.CertificateProvider, []rig.Question) {
	patterns, hosts := make([]string, len(names)), make([]string, len(names))
	for i, name := range names {
		patterns[i], hosts[i] = "*."+name, "www."+name
	}
	certs := rig.Issue(testcerts.NewCA("bench"), testcerts.ECDSA, patterns)
	return static(b, certs), rig.Questions(b, hosts, certs)
}

// twoKeyTypes has clients that cannot use the certificate listed first.
func twoKeyTypes(b *testing.B, names []string) (provider.CertificateProvider, []rig.Question) {
	ca := testcerts.NewCA("bench")
	elliptic, rsa := rig.Issue(ca, testcerts.ECDSA, names), rig.Issue(ca, testcerts.RSA, names)
	questions := rig.Questions(b, names, rsa)
	for _, q := range questions {
		q.Hello.SignatureSchemes = []tls.SignatureScheme{tls.PSSWithSHA256, tls.PSSWithSHA384, tls.PKCS1WithSHA256, tls.PKCS1WithSHA384}
	}
	return static(b, slices.Concat(elliptic, rsa)), questions
}

func preferredIssuer(b *testing.B, names []string) (provider.CertificateProvider, []rig.Question) {
	other, preferred := rig.Issue(testcerts.NewCA("old"), testcerts.ECDSA, names), rig.Issue(testcerts.NewCA("new"), testcerts.ECDSA, names)
	p, err := provider.Select(static(b, slices.Concat(other, preferred)), provider.SelectOptions{PreferIssuers: []provider.Issuer{{Subject: "new"}}})
	require.NoError(b, err)
	return p, rig.Questions(b, names, preferred)
}

// chainOfThree has every name in every child, so that there is always a choice.
func chainOfThree(b *testing.B, names []string) (provider.CertificateProvider, []rig.Question) {
	issue := func() []tls.Certificate { return rig.Issue(testcerts.NewCA("bench"), testcerts.ECDSA, names) }
	first := issue()
	p, err := provider.Chain(static(b, first), static(b, issue()), static(b, issue()))
	require.NoError(b, err)
	return p, rig.Questions(b, names, first)
}

func static(b *testing.B, certs []tls.Certificate) provider.CertificateProvider {
	p, err := provider.Static(certs...)
	require.NoError(b, err)
	return p
}
