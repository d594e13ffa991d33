package trust_test

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testtls"
)

const host = "hook.system.svc"

// reissued returns ca with the same key and an edited certificate, signed by parent.
func reissued(t *testing.T, ca, parent *testcerts.Cert, edit func(*x509.Certificate)) *testcerts.Cert {
	t.Helper()
	template := *ca.X509
	edit(&template)
	der, err := x509.CreateCertificate(rand.Reader, &template, parent.X509, ca.Key.Public(), parent.Key)
	require.NoError(t, err)
	out := *ca
	out.X509, err = x509.ParseCertificate(der)
	require.NoError(t, err)
	out.Chain = []*x509.Certificate{out.X509}
	return &out
}

func expire(c *x509.Certificate)   { c.NotAfter = time.Now().Add(-time.Minute) }
func postdate(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) }

func TestVerifyAgreesWithAHandshake(t *testing.T) {
	ca, other := testcerts.NewCA("root"), testcerts.NewCA("other")
	middle, leaf, pem := ca.Intermediate("middle"), ca.Leaf(host), ca.CertPEM()
	root := func(edit func(*x509.Certificate)) []byte { return reissued(t, ca, ca, edit).CertPEM() }
	bare, crossed, selfSigned := middle.Leaf(host), ca.Leaf(host), testcerts.SelfSigned(testcerts.Spec{Hosts: []string{host}})
	bare.Chain = bare.Chain[:1]
	crossed.Chain = append(crossed.Chain, reissued(t, ca, other, expire).X509)

	for name, c := range map[string]struct {
		served *testcerts.Cert
		bundle []byte
		cause  trust.Cause
		text   string
	}{
		"its CA among others":           {served: leaf, bundle: testcerts.Bundle(other, ca)},
		"through an intermediate":       {served: middle.Leaf(host), bundle: pem},
		"self-signed":                   {served: selfSigned, bundle: selfSigned.CertPEM()},
		"an unneeded expired cross":     {served: crossed, bundle: pem},
		"a renewed CA beside the old":   {served: leaf, bundle: append(root(expire), pem...)},
		"another CA":                    {leaf, other.CertPEM(), trust.UnknownAuthority, `"CN=root", while the bundle holds "CN=other"`},
		"a namesake":                    {leaf, testcerts.NewCA("root").CertPEM(), trust.UnknownAuthority, `"CN=root" with another key`},
		"an expired stranger":           {leaf, reissued(t, other, other, expire).CertPEM(), trust.UnknownAuthority, "CN=other"},
		"a missing intermediate":        {bare, pem, trust.UnknownAuthority, `"CN=middle"`},
		"empty":                         {leaf, nil, trust.EmptyBundle, `inject the CA "CN=root"`},
		"a newline":                     {leaf, []byte("\n"), trust.JunkBundle, "no PEM certificate"},
		"encoded twice":                 {leaf, []byte(base64.StdEncoding.EncodeToString(pem)), trust.JunkBundle, "encoded once"},
		"a byte order mark":             {leaf, append([]byte("\ufeff"), pem...), trust.JunkBundle, "no PEM certificate"},
		"another host":                  {ca.Leaf("a.svc", "10.0.0.1"), pem, trust.HostNotCovered, `"hook.system.svc" (it has "a.svc", "10.0.0.1")`},
		"a common name only":            {ca.Issue(testcerts.Spec{CommonName: host, Hosts: []string{}}), pem, trust.HostNotCovered, "common name does not count"},
		"an expired leaf":               {reissued(t, leaf, ca, expire), pem, trust.Expired, `the certificate "CN=hook.system.svc" expired`},
		"an early leaf":                 {reissued(t, leaf, ca, postdate), pem, trust.NotYetValid, "the certificate"},
		"an expired intermediate":       {reissued(t, middle, ca, expire).Leaf(host), pem, trust.Expired, `the intermediate "CN=middle"`},
		"an expired CA":                 {middle.Leaf(host), root(expire), trust.Expired, `the bundle's CA "CN=root"`},
		"an early CA":                   {leaf, root(postdate), trust.NotYetValid, "the bundle's CA"},
		"a client certificate":          {ca.Issue(testcerts.Spec{Hosts: []string{host}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}), pem, trust.WrongUsage, "server auth"},
		"a CA that may not sign a name": {leaf, root(func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"example.com"} }), trust.NameConstraints, host},
		"too long a path":               {middle.Leaf(host), root(func(c *x509.Certificate) { c.MaxPathLen, c.MaxPathLenZero = 0, true }), trust.InvalidChain, "path length"},
	} {
		t.Run(name, func(t *testing.T) {
			entry := trust.Entry{Host: host, Bundle: trust.ParseBundle(c.bundle)}
			paths, err := trust.Verify(c.served.Chain, entry, time.Now())

			client := &tls.Config{ServerName: host}
			if len(c.bundle) > 0 {
				client.RootCAs = x509.NewCertPool()
				client.RootCAs.AppendCertsFromPEM(c.bundle)
			}
			handshake := testtls.Handshake(t, &tls.Config{Certificates: []tls.Certificate{c.served.TLS()}}, client)
			require.Equal(t, handshake.Err() == nil, err == nil, "handshake: %v; Verify: %v", handshake.Err(), err)
			if c.cause == "" {
				require.NoError(t, err)
				assert.NotEmpty(t, paths)
				return
			}
			var refusal *trust.Refusal
			require.ErrorAs(t, err, &refusal)
			assert.Equal(t, c.cause, refusal.Cause)
			assert.Contains(t, refusal.Error(), c.text)
			_, later := trust.Verify(c.served.Chain, entry, time.Now().Add(time.Minute))
			assert.Equal(t, err, later, "one cause has one text")
		})
	}
}

func TestAnEntryWithoutAHost(t *testing.T) {
	ca := testcerts.NewCA("root")
	client := ca.Issue(testcerts.Spec{Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	_, err := trust.Verify(client.Chain, trust.Entry{Bundle: trust.NewBundle(ca.Chain)}, time.Now())
	require.NoError(t, err)
	_, err = trust.Verify(client.Chain, trust.Entry{}, time.Now())
	require.EqualError(t, err, `the bundle is empty: inject the CA "CN=root"`)
}

func TestRefusalsQuoteAndBoundWhatTheyTake(t *testing.T) {
	name := "\x1b[2J\n" + strings.Repeat("x", 10_000)
	bundle := trust.ParseBundle(bytes.Repeat(testcerts.NewCA(name).CertPEM(), 150))
	_, err := trust.Verify(testcerts.NewCA(name).Leaf(host).Chain, trust.Entry{Host: host, Bundle: bundle}, time.Now())
	require.ErrorContains(t, err, "and 146 more")
	assert.Less(t, len(err.Error()), 2000)
	assert.False(t, strings.ContainsAny(err.Error(), "\x1b\n"))
}

func TestDates(t *testing.T) {
	now, ca := time.Now(), testcerts.NewCA("root")
	until := func(d time.Duration) *x509.Certificate {
		return reissued(t, ca, ca, func(c *x509.Certificate) { c.NotAfter = now.Add(d) }).X509
	}
	brief, longer, leaf := until(time.Hour), until(2*time.Hour), ca.Leaf(host)
	cas := []*x509.Certificate{brief, longer}
	paths, err := trust.Verify(leaf.Chain, trust.Entry{Host: host, Bundle: trust.NewBundle(cas)}, now)
	require.NoError(t, err)
	assert.Same(t, longer, paths.FirstToExpire())

	all := slices.Concat(leaf.Chain, cas)
	assert.Equal(t, brief.NotAfter.Add(1), trust.NextChange(all, now))
	assert.Equal(t, longer.NotAfter.Add(1), trust.NextChange(all, brief.NotAfter.Add(1)))
	assert.Zero(t, trust.NextChange(all, now.AddDate(1, 0, 0)))
}
