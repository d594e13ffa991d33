package check

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
)

// files are the paths to check, and the host to check them for.
type files struct{ cert, key, ca, host string }

func (f files) check(now time.Time) result {
	r := result{Object: f.cert, Server: f.host}
	if host, _, err := net.SplitHostPort(f.host); err == nil && host != "" {
		f.host = host // As the table prints a server.
	}
	chain := f.chain(&r)
	var cas []*x509.Certificate
	if f.ca != "" {
		cas = f.cas(&r)
	} else if chain != nil {
		// Trusting the chain's own end leaves the names, dates and usage to check.
		r.Note = "Its issuer was not verified: give --ca for that."
		cas = []*x509.Certificate{endOf(chain)}
	}
	if chain != nil && cas != nil {
		served, findings := judgeChain("", chain, trust.Entry{Host: f.host, Bundle: trust.NewBundle(cas)}, now)
		r.addEndpoint(served, findings...)
	}
	return r
}

func (f files) chain(r *result) []*x509.Certificate {
	cert, ok := read(f.cert, r)
	key, keyOK := cert, true
	if f.key != "" && f.key != f.cert {
		key, keyOK = read(f.key, r)
	}
	if !ok || !keyOK {
		return nil
	}
	pair, err := pemread.KeyPair(cert, key)
	if err != nil {
		bad := readerFinding(problem, "bad-pair", err)
		if f.key == "" {
			bad.Cure = strings.TrimSuffix("if the key is in another file, give that with --key; "+bad.Cure, "; ")
		}
		r.add(bad)
		return nil
	}
	for _, err := range pair.Skipped {
		r.add(readerFinding(warning, "pair-content", err))
	}
	if plain, err := tls.X509KeyPair(cert.Data, key.Data); err != nil || len(plain.Certificate) < len(pair.Chain) {
		r.add(finding{
			Status: warning, Cause: "pair-format", Problem: "livecert reads this pair, but a program that uses crypto/tls alone does not read all of it",
			Cure: "put the leaf first, and " + curePlainPEM,
		})
	}
	return pair.Chain
}

func (f files) cas(r *result) []*x509.Certificate {
	ca, ok := read(f.ca, r)
	if !ok {
		return nil
	}
	cas, skipped, err := pemread.Bundle(ca)
	if err != nil {
		r.add(readerFinding(problem, trust.JunkBundle, err))
		return nil
	}
	r.add(bundleWarnings(ca.Name, cas, skipped, trust.ParseBundle(ca.Data))...)
	return cas
}

// read takes one byte more than the largest input, so that the reader refuses it.
func read(path string, r *result) (in pemread.Input, ok bool) {
	in.Name = path
	file, err := os.Open(path)
	if err == nil {
		defer func() { _ = file.Close() }()
		in.Data, err = io.ReadAll(io.LimitReader(file, pemread.MaxBundleSize+1))
	}
	if err != nil {
		r.add(finding{Status: unchecked, Cause: "unreadable", Problem: err.Error(), Cure: "check the path and its permissions"})
	}
	return in, err == nil
}

// endOf follows the signatures from the leaf as far as chain goes.
func endOf(chain []*x509.Certificate) *x509.Certificate {
	end := chain[0]
	for _, cert := range chain[1:] {
		if end.CheckSignatureFrom(cert) == nil {
			end = cert
		}
	}
	return end
}
