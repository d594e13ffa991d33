package rig

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

// Sizes returns the numbers of names that selection is measured among.
func Sizes() []int { return []int{10, 10_000} }

// Names returns n different host names.
func Names(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("tenant-%d.example.com", i)
	}
	return names
}

// Issue returns a certificate for each of names. They share one key, since ten
// thousand RSA keys would take minutes to make.
func Issue(ca *testcerts.Cert, keyType testcerts.KeyType, names []string) []tls.Certificate {
	key := testcerts.NewKey(keyType)
	certs := make([]tls.Certificate, len(names))
	for i, name := range names {
		certs[i] = ca.Issue(testcerts.Spec{Hosts: []string{name}, Key: key}).TLS()
	}
	return certs
}

// A Question is a hello and the certificate that it must get.
type Question struct {
	Hello *tls.ClientHelloInfo
	Want  *tls.Certificate
}

// Questions asks for every one of names, in an order unrelated to theirs.
func Questions(tb testing.TB, names []string, want []tls.Certificate) []Question {
	tb.Helper()
	order := rand.New(rand.NewPCG(1, 1)).Perm(len(names))
	shuffled := make([]string, len(names))
	for i, n := range order {
		shuffled[i] = names[n]
	}
	questions := make([]Question, len(names))
	for i, hello := range Hellos(tb, shuffled...) {
		questions[i] = Question{Hello: hello, Want: &want[order[i]]}
	}
	return questions
}

// Lookups checks the answers to the first questions, then times get on all of
// them in turn. It calls through a function value, as crypto/tls does.
//
//go:noinline
func Lookups(b *testing.B, get GetCertificate, questions []Question) {
	hellos := make([]*tls.ClientHelloInfo, len(questions))
	for i, q := range questions {
		if hellos[i] = q.Hello; i < 10 {
			got, err := get(q.Hello)
			require.NoError(b, err)
			require.Equal(b, q.Want.Certificate, got.Certificate)
		}
	}
	b.ReportAllocs()
	b.ResetTimer()
	next := 0
	// b.Loop keeps its counter in memory, which costs as much as the work here.
	for range b.N {
		if _, err := get(hellos[next]); err != nil {
			b.Fatal(err)
		}
		if next++; next == len(hellos) {
			next = 0
		}
	}
}
