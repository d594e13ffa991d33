package trust_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

type certs = []*x509.Certificate

func TestSetsCompareByContent(t *testing.T) {
	a, b := testcerts.NewCA("a").X509, testcerts.NewCA("b").X509
	parsedAgain := *a
	assert.True(t, trust.Contains(certs{b, a}, &parsedAgain))
	assert.True(t, trust.Equal(certs{a, b}, certs{&parsedAgain, b}))
	assert.False(t, trust.Equal(certs{a, b}, certs{b, a}))
	assert.Equal(t, certs{b}, trust.Without(certs{a, b}, certs{&parsedAgain}))
	assert.Equal(t, certs{a, b}, trust.Union(certs{a}, certs{b, &parsedAgain}))
}

func TestAnchorsFollowsSignaturesAlone(t *testing.T) {
	root, otherRoot, sameName := testcerts.NewCA("root"), testcerts.NewCA("other root"), testcerts.NewCA("root")
	intermediate := root.Intermediate("intermediate")
	crossSigned := reissued(t, intermediate, otherRoot, func(*x509.Certificate) {})
	leaf := intermediate.Issue(testcerts.Spec{Hosts: []string{host}, NotAfter: time.Now().Add(-time.Minute)}).X509
	forked := certs{leaf, intermediate.X509, crossSigned.X509}

	assert.True(t, trust.Anchors(root.X509, forked), "although the leaf has expired")
	assert.True(t, trust.Anchors(otherRoot.X509, forked))
	assert.True(t, trust.Anchors(leaf, certs{leaf}))
	assert.False(t, trust.Anchors(sameName.X509, forked))
	assert.False(t, trust.Anchors(root.X509, certs{leaf}), "the intermediate is missing")
	assert.False(t, trust.Anchors(otherRoot.X509, certs{leaf, otherRoot.X509}), "a CA that is merely appended signs nothing")
	assert.False(t, trust.Anchors(root.X509, nil))
}
