package revocation_test

import (
	"bytes"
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
	t       *testing.T
	cas     []*x509.Certificate
	set     *revocation.Set
	reports []revocation.Report
	// damaged adds a CRL that is past reading.
	damaged bool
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
	bundle := revocation.Bundle{Name: "ca.crt", CAs: s.cas}
	for _, crl := range crls {
		bundle.Lists = append(bundle.Lists, revocation.NewList("ca.crl", crl.RevocationList))
	}
	if s.damaged {
		bundle.Unreadable = []revocation.Unreadable{{Source: "ca.crl"}}
	}
	first, reports := s.set.Next([]revocation.Bundle{bundle})
	s.set, s.reports = first.Next([]revocation.Bundle{bundle})
	require.True(s.t, first.Equal(s.set))
	require.Equal(s.t, reports, s.reports)
	for _, report := range reports {
		kinds = append(kinds, report.Kind)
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

func (s *source) withholds(peers ...*cert) {
	s.t.Helper()
	for _, peer := range peers {
		_, err := s.set.Filter(s.chains(peer))
		require.ErrorContains(s.t, err, "is not trusted, because a CRL in ca.crl")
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
		require.Equal(t, []kind{revocation.Invalid}, s.read(root.Revoke(mid)))
		require.ErrorContains(t, s.reports[0].Err, `lists the bundle's CA "CN=mid"`)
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
		require.Equal(t, []kind{revocation.Invalid, revocation.Kept}, s.read(mid.Revoke().Tampered()))
		s.refuses(listed)
	})

	t.Run("un-revokes nobody by damage that could not be seen", func(t *testing.T) {
		s := trusting(t, root)
		s.read(mid.Revoke(listed, stranger).Tampered())
		s.withholds(listed, unlisted)
		s.admits(stranger, root.Leaf())
	})
}

func TestDamagedListWithholdsTheCAThatItNames(t *testing.T) {
	root, other := testcerts.NewCA("root"), testcerts.NewCA("other")
	mid := root.Intermediate("mid")
	withheld := []kind{revocation.Invalid, revocation.Withheld}

	t.Run("even if a peer sends it under a trusted root", func(t *testing.T) {
		s := trusting(t, root, mid)
		require.Equal(t, withheld, s.read(mid.Revoke().Tampered()))
		s.withholds(mid.Leaf())
		s.admits(root.Leaf(), root.Intermediate("sibling").Leaf())
	})

	t.Run("and the CAs under it, which it may have revoked", func(t *testing.T) {
		s := trusting(t, root, mid, other)
		require.Equal(t, withheld, s.read(root.Revoke(mid).Tampered()))
		s.withholds(root.Leaf(), mid.Leaf())
		s.admits(other.Leaf())
	})

	t.Run("beside a good one, which may be older or only a part", func(t *testing.T) {
		s := trusting(t, root)
		require.Equal(t, withheld, s.read(root.Revoke(), root.Revoke().Tampered()))
		s.withholds(root.Leaf())
	})

	t.Run("by its key identifier, if the name is what is damaged", func(t *testing.T) {
		crl, err := x509.ParseRevocationList(bytes.Replace(root.Revoke().Raw, []byte("root"), []byte("r00t"), 1))
		require.NoError(t, err)
		s := trusting(t, root, other)
		require.Equal(t, withheld, s.read(testcerts.CRL{RevocationList: crl}))
		s.withholds(root.Leaf())
		s.admits(other.Leaf())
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
		"a bad signature":    {[]testcerts.CRL{ca.Revoke(unlisted).Tampered()}, false, []kind{revocation.Invalid, revocation.Kept}},
		"an older CRL":       {[]testcerts.CRL{older}, false, []kind{revocation.Kept}},
		"a namesake's CRL":   {[]testcerts.CRL{testcerts.NewCA("root").Revoke(unlisted)}, false, []kind{revocation.Invalid, revocation.Kept}},
		"an unknown CA's":    {[]testcerts.CRL{other.Revoke(unlisted)}, false, []kind{revocation.Unchecked, revocation.Kept}},
		"a removal":          {nil, false, nil},
		"a successor":        {[]testcerts.CRL{ca.Revoke()}, false, nil},
		"only a delta":       {[]testcerts.CRL{ca.RevokeInDelta()}, false, []kind{revocation.Unchecked, revocation.Kept}},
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

func TestSuccessorStandsInForDamageBesideIt(t *testing.T) {
	ca := testcerts.NewCA("root")
	listed := ca.Leaf()
	s := trusting(t, ca)
	s.read(ca.Revoke(listed))
	s.damaged = true
	require.Equal(t, []kind{revocation.Kept}, s.read(ca.Revoke()))
	s.admits(listed)
}

func TestSeveralListsOfOneCA(t *testing.T) {
	ca := testcerts.NewCA("root")
	a, b := ca.Leaf(), ca.Leaf()
	first, second := ca.Revoke(a), ca.Revoke(b)
	s := trusting(t, ca)
	require.Empty(t, s.read(first, second, second))
	s.refuses(a, b)
	assert.Len(t, s.set.Latest(), 1)

	s.damaged = true
	require.Equal(t, []kind{revocation.Kept, revocation.Kept}, s.read(second), "one that was there already is no successor")
	s.refuses(a, b)

	shard := func(name byte, listed *cert) testcerts.CRL {
		return ca.RevokeWith(withExtension(28, 0x30, 7, 0xa0, 5, 0xa0, 3, 0x86, 1, name), listed)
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
	require.Empty(t, s.read(ca.Revoke(listed)), "the CA lacks cRLSign")
	s.refuses(listed)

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

func withExtension(id int, value ...byte) func(*x509.RevocationList) {
	return func(crl *x509.RevocationList) { crl.ExtraExtensions = extension(id, true, value...) }
}

func TestEveryListThatVerifiesIsApplied(t *testing.T) {
	ca := testcerts.NewCA("root")
	listed, unlisted := ca.Leaf(), ca.Leaf()
	inEntry := func(id int, critical bool) func(*x509.RevocationList) {
		return func(crl *x509.RevocationList) {
			crl.RevokedCertificateEntries[0].ExtraExtensions = extension(id, critical, 0x30, 0)
		}
	}
	for name, edit := range map[string]func(*x509.RevocationList){
		"indirect":                  withExtension(28, 0x30, 3, 0x84, 1, 0xff),
		"entry that names nobody":   inEntry(29, true),
		"attribute certificates":    withExtension(28, 0x30, 3, 0x85, 1, 0xff),
		"damaged scope":             withExtension(28, 0x30, 3),
		"unknown critical":          withExtension(99, 5, 0),
		"unknown critical in entry": inEntry(99, true),
		"only leaves":               withExtension(28, 0x30, 3, 0x81, 1, 0xff),
	} {
		t.Run(name, func(t *testing.T) {
			s := trusting(t, ca)
			require.Empty(t, s.read(ca.RevokeWith(edit, listed)))
			s.refuses(listed)
			s.admits(unlisted)
		})
	}
}

func TestDeltaAddsToItsBase(t *testing.T) {
	ca := testcerts.NewCA("root")
	inBase, inDelta := ca.Leaf(), ca.Leaf()
	base := ca.Revoke(inBase)
	s := trusting(t, ca)
	require.Empty(t, s.read(base, ca.RevokeInDelta(inDelta)))
	s.refuses(inBase, inDelta)
	assert.Len(t, s.set.Latest(), 2, "either can go stale")

	require.Empty(t, s.read(base, ca.RevokeInDelta()))
	s.refuses(inBase)
	s.admits(inDelta)
}

func TestIndirectListRevokesItsSignersOwnEntries(t *testing.T) {
	ca, other := testcerts.NewCA("root"), testcerts.NewCA("other")
	issuedBy := func(ca *cert) []pkix.Extension {
		names, err := asn1.Marshal([]asn1.RawValue{{Class: asn1.ClassContextSpecific, Tag: 4, IsCompound: true, Bytes: ca.X509.RawSubject}})
		require.NoError(t, err)
		return extension(29, true, names...)
	}
	// All four have the CA's name, but the list says that two serials are another's.
	first, foreign, stillForeign, last := ca.Leaf(), ca.Leaf(), ca.Leaf(), ca.Leaf()
	s := trusting(t, ca, other)
	require.Equal(t, []kind{revocation.Unchecked}, s.read(ca.RevokeWith(func(crl *x509.RevocationList) {
		crl.RevokedCertificateEntries[1].ExtraExtensions = issuedBy(other)
		crl.RevokedCertificateEntries[3].ExtraExtensions = issuedBy(ca)
	}, first, foreign, stillForeign, last)))
	s.refuses(first, last)
	s.admits(foreign, stillForeign)
}
