package revocation_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"math/big"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/pki/revocation"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

type (
	cert = testcerts.Cert
	kind = revocation.Kind
)

// A source is some CAs, and the set that its reads have led to.
type source struct {
	t        *testing.T
	cas      []*x509.Certificate
	set      *revocation.Set
	findings []revocation.Finding
	damaged  bool
}

func trusting(t *testing.T, cas ...*cert) *source {
	s := &source{t: t}
	for _, ca := range cas {
		s.cas = append(s.cas, ca.X509)
	}
	return s
}

// read offers crls twice, since a second look at the same content must change nothing.
func (s *source) read(crls ...testcerts.CRL) (kinds []kind) {
	s.t.Helper()
	var lists []*revocation.List
	for _, crl := range crls {
		list, err := revocation.NewList("ca.crl", crl.RevocationList)
		require.NoError(s.t, err)
		lists = append(lists, list)
	}
	first, findings := s.set.Next(s.cas, lists, s.damaged)
	s.set, s.findings = first.Next(s.cas, lists, s.damaged)
	require.True(s.t, first.Equal(s.set))
	require.Equal(s.t, findings, s.findings)
	for _, finding := range findings {
		kinds = append(kinds, finding.Kind)
	}
	return kinds
}

func (s *source) chains(peer *cert, extra ...*x509.Certificate) [][]*x509.Certificate {
	s.t.Helper()
	chains, err := peer.X509.Verify(x509.VerifyOptions{Roots: trust.NewPool(s.cas), Intermediates: trust.NewPool(slices.Concat(peer.Chain[1:], extra))})
	require.NoError(s.t, err)
	return chains
}

func (s *source) admits(peers ...*cert) {
	s.t.Helper()
	for _, peer := range peers {
		_, err := s.set.Filter(s.chains(peer))
		require.NoError(s.t, err)
	}
}

func (s *source) refuses(peers ...*cert) {
	s.t.Helper()
	for _, peer := range peers {
		_, err := s.set.Filter(s.chains(peer))
		require.ErrorContains(s.t, err, "is revoked (ca.crl: the CRL of")
	}
}

func TestOnlyWhatItsSignerIssuedIsRevoked(t *testing.T) {
	a, b, namesake := testcerts.NewCA("a"), testcerts.NewCA("b"), testcerts.NewCA("a")
	sameKey := testcerts.NewCAFrom(testcerts.Spec{CommonName: "c", Key: a.Key})
	mid := a.Intermediate("mid")
	listed, others := a.Leaf(), []*cert{b.Leaf(), namesake.Leaf(), sameKey.Leaf(), mid.Leaf()}
	s := trusting(t, namesake, sameKey, a, b)
	require.Empty(t, s.read(a.Revoke(append(others, listed)...)))
	s.refuses(listed)
	s.admits(append(others, a.Leaf())...)

	require.Empty(t, s.read(a.RevokeWith(func(crl *x509.RevocationList) {
		crl.RevokedCertificateEntries[0].SerialNumber = new(big.Int).Neg(listed.X509.SerialNumber)
		crl.RevokedCertificateEntries[1].ReasonCode = 8 // removeFromCRL
	}, listed, listed)))
	s.admits(listed)
}

func TestRevokedIntermediate(t *testing.T) {
	root := testcerts.NewCA("root")
	mid := root.Intermediate("mid")
	low := mid.Intermediate("low")
	pinned := low.Leaf()
	for name, cas := range map[string][]*cert{
		"that the peer sends":        {root},
		"that the bundle holds":      {mid, root},
		"above others of the bundle": {pinned, low, mid, root},
	} {
		t.Run(name, func(t *testing.T) {
			s := trusting(t, cas...)
			require.Empty(t, s.read(root.Revoke(mid)))
			s.refuses(mid.Leaf(), low.Leaf(), pinned)
			s.admits(root.Leaf(), root.Intermediate("other").Leaf())
		})
	}

	t.Run("leaves another path open", func(t *testing.T) {
		other := testcerts.NewCA("other")
		s := trusting(t, root, other)
		s.read(root.Revoke(mid))
		chains, err := s.set.Filter(s.chains(mid.Leaf(), other.CrossSign(mid).X509))
		require.NoError(t, err)
		require.Len(t, chains, 1)
		assert.Equal(t, other.X509, chains[0][2])
	})

	t.Run("in a bundle without its root is an error", func(t *testing.T) {
		s := trusting(t, mid)
		require.Equal(t, []kind{revocation.Misplaced}, s.read(root.Revoke(mid)))
		require.ErrorContains(t, s.findings[0].Err, `lists the bundle's CA "CN=mid"`)
	})
}

func TestSignerThatOnlyThePeerHas(t *testing.T) {
	root := testcerts.NewCA("root")
	mid, namesake := root.Intermediate("mid"), root.Intermediate("mid")
	listed, unlisted, stranger := mid.Leaf(), mid.Leaf(), namesake.Leaf()

	t.Run("revokes what it issued", func(t *testing.T) {
		s := trusting(t, root)
		require.Equal(t, []kind{revocation.Unchecked}, s.read(mid.Revoke(listed, stranger)))
		s.admits(stranger)
		var peers sync.WaitGroup
		for range 4 {
			peers.Go(func() { s.refuses(listed) })
			peers.Go(func() { s.admits(unlisted, stranger) })
		}
		peers.Wait()
		require.Equal(t, []kind{revocation.Unchecked}, s.read(mid.Revoke()))
		s.admits(listed)
	})

	t.Run("shows up a damaged successor, once any peer has come", func(t *testing.T) {
		s := trusting(t, root)
		s.read(mid.Revoke(listed))
		s.admits(unlisted)
		require.Equal(t, []kind{revocation.Refused, revocation.Kept}, s.read(mid.Revoke().Tampered()))
		s.refuses(listed)
	})

	t.Run("un-revokes nobody by damage that could not be seen", func(t *testing.T) {
		s := trusting(t, root)
		s.read(mid.Revoke(listed, stranger).Tampered())
		s.refuses(listed)
		s.admits(unlisted, stranger)
	})
}

func TestNothingButASuccessorOrRemovalUnrevokes(t *testing.T) {
	ca, other := testcerts.NewCA("root"), testcerts.NewCA("other")
	listed, unlisted := ca.Leaf(), ca.Leaf()
	older, current := ca.Revoke(), ca.Revoke(listed)
	for name, test := range map[string]struct {
		crls    []testcerts.CRL
		damaged bool
		want    []kind
	}{
		"damage":             {nil, true, []kind{revocation.Kept}},
		"a bad signature":    {[]testcerts.CRL{ca.Revoke(unlisted).Tampered()}, false, []kind{revocation.Refused, revocation.Kept}},
		"an older CRL":       {[]testcerts.CRL{older}, false, []kind{revocation.Kept}},
		"a namesake's CRL":   {[]testcerts.CRL{testcerts.NewCA("root").Revoke(unlisted)}, false, []kind{revocation.Misplaced, revocation.Kept}},
		"an unknown CA's":    {[]testcerts.CRL{other.Revoke(unlisted)}, false, []kind{revocation.Unchecked, revocation.Kept}},
		"a removal":          {nil, false, nil},
		"a successor":        {[]testcerts.CRL{ca.Revoke()}, false, nil},
		"one beside damage":  {[]testcerts.CRL{ca.Revoke()}, true, nil},
		"a count begun anew": {[]testcerts.CRL{ca.RevokeWith(func(l *x509.RevocationList) { l.Number, l.ThisUpdate = big.NewInt(0), time.Now() })}, false, nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := trusting(t, ca)
			require.Empty(t, s.read(current))
			s.damaged = test.damaged
			require.Equal(t, test.want, s.read(test.crls...))
			if s.admits(unlisted); test.want == nil {
				s.admits(listed)
				return
			}
			s.refuses(listed)
			s.damaged = false
			require.Empty(t, s.read(ca.Revoke()))
			s.admits(listed)
		})
	}
}

func TestSeveralListsOfOneCA(t *testing.T) {
	ca := testcerts.NewCA("root")
	a, b := ca.Leaf(), ca.Leaf()
	first, second := ca.Revoke(a), ca.Revoke(b)
	s := trusting(t, ca)
	require.Empty(t, s.read(first, second, second))
	s.refuses(a, b)
	assert.Equal(t, 2, s.set.Len())
	assert.Len(t, s.set.Latest(), 1)

	s.damaged = true
	require.Equal(t, []kind{revocation.Kept}, s.read(second), "one that was there already is no successor")
	s.refuses(a, b)

	shard := func(name byte, listed *cert) testcerts.CRL {
		return ca.RevokeWith(withExtension(28, true, 0x30, 7, 0xa0, 5, 0xa0, 3, 0x86, 1, name), listed)
	}
	s = trusting(t, ca)
	first, second = shard('1', a), shard('2', b)
	require.Empty(t, s.read(first, second))
	s.refuses(a, b)
	assert.Len(t, s.set.Latest(), 2)
	require.Empty(t, s.read(first), "another shard is not an older edition")
	s.admits(b)
}

func TestSignerAsCAsReallyAre(t *testing.T) {
	ca := testcerts.NewCA("root")
	listed := ca.Leaf()

	s := trusting(t, ca.Reissue(ca, func(c *x509.Certificate) { c.KeyUsage &^= x509.KeyUsageCRLSign }))
	require.Equal(t, []kind{revocation.Refused}, s.read(ca.Revoke(listed)))
	require.ErrorContains(t, s.findings[0].Err, "cRLSign")

	// The CRL spells the name as a UTF8String, and the certificates as a PrintableString.
	respelled := ca.Reissue(ca, func(c *x509.Certificate) {
		c.RawSubject = slices.Clone(c.RawSubject)
		c.RawSubject[len(c.RawSubject)-len("root")-2] = asn1.TagUTF8String
	})
	s = trusting(t, ca)
	require.Empty(t, s.read(respelled.Revoke(listed)))
	s.refuses(listed)
}

func extension(id int, critical bool, value ...byte) []pkix.Extension {
	return []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, id}, Critical: critical, Value: value}}
}

func withExtension(id int, critical bool, value ...byte) func(*x509.RevocationList) {
	return func(crl *x509.RevocationList) { crl.ExtraExtensions = extension(id, critical, value...) }
}

func TestWhichListsCanBeApplied(t *testing.T) {
	ca := testcerts.NewCA("root")
	inEntry := func(id int, critical bool) func(*x509.RevocationList) {
		return func(crl *x509.RevocationList) {
			crl.RevokedCertificateEntries[0].ExtraExtensions = extension(id, critical, 0x30, 0)
		}
	}
	for name, test := range map[string]struct {
		edit func(*x509.RevocationList)
		want string
	}{
		"delta":                     {withExtension(27, true, 2, 1, 1), "delta CRL"},
		"indirect":                  {withExtension(28, true, 0x30, 3, 0x84, 1, 0xff), "indirect CRL"},
		"entry of another issuer":   {inEntry(29, false), "indirect CRL"},
		"attribute certificates":    {withExtension(28, true, 0x30, 3, 0x85, 1, 0xff), "attribute certificates"},
		"damaged scope":             {withExtension(28, true, 0x30, 3), "damaged"},
		"unknown critical":          {withExtension(99, true, 5, 0), "critical extension 2.5.29.99"},
		"unknown critical in entry": {inEntry(99, true), "critical extension 2.5.29.99"},
		"unknown":                   {withExtension(99, false, 5, 0), ""},
		"unknown in entry":          {inEntry(99, false), ""},
		"only leaves":               {withExtension(28, true, 0x30, 3, 0x81, 1, 0xff), ""},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := revocation.NewList("ca.crl", ca.RevokeWith(test.edit, ca.Leaf()).RevocationList)
			if test.want == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, `ca.crl: the CRL of "CN=root"`)
				require.ErrorContains(t, err, test.want)
			}
		})
	}
}
