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
	chain, findings := f.readChain()
	r.add(findings...)

	var cas []*x509.Certificate
	if f.ca != "" {
		cas, findings = f.readCAs()
		r.add(findings...)
	} else if chain != nil {
		// Trusting the chain's own end leaves the names, the dates and the usage to check.
		cas = []*x509.Certificate{endOf(chain)}
		r.Note = "Its issuer was not verified: give --ca for that."
	}
	if chain != nil && cas != nil {
		client := trust.Entry{Host: withoutPort(f.host), Bundle: trust.NewBundle(cas)}
		served, findings := judgeChain("", chain, client, now)
		r.addEndpoint(served, findings...)
	}
	return r
}

// withoutPort lets --host take a server as the table prints it.
func withoutPort(server string) string {
	host, _, err := net.SplitHostPort(server)
	if err != nil || host == "" {
		return server
	}
	return host
}

// readChain returns no chain unless the files hold a pair that can be served.
func (f files) readChain() ([]*x509.Certificate, []finding) {
	cert, findings := readFile(f.cert)
	key := cert
	if f.key != "" && f.key != f.cert {
		var keyFindings []finding
		key, keyFindings = readFile(f.key)
		findings = append(findings, keyFindings...)
	}
	if len(findings) > 0 {
		return nil, findings
	}

	pair, err := pemread.KeyPair(cert, key)
	if err != nil {
		bad := readerFinding(problem, "bad-pair", err)
		if f.key == "" {
			bad.Cure = strings.TrimSuffix("if the key is in another file, give that with --key; "+bad.Cure, "; ")
		}
		return nil, []finding{bad}
	}
	for _, err := range pair.Skipped {
		findings = append(findings, readerFinding(warning, "pair-content", err))
	}
	plain, err := tls.X509KeyPair(cert.Data, key.Data)
	if err != nil || len(plain.Certificate) < len(pair.Chain) {
		findings = append(findings, finding{
			Status:  warning,
			Cause:   "pair-format",
			Problem: "livecert reads this pair, but a program that uses crypto/tls alone does not read all of it",
			Cure:    "put the leaf first, and " + curePlainPEM,
		})
	}
	return pair.Chain, findings
}

func (f files) readCAs() ([]*x509.Certificate, []finding) {
	bundle, findings := readFile(f.ca)
	if len(findings) > 0 {
		return nil, findings
	}
	cas, skipped, err := pemread.Bundle(bundle)
	if err != nil {
		return nil, []finding{readerFinding(problem, trust.JunkBundle, err)}
	}
	return cas, bundleWarnings(bundle.Name, cas, skipped, trust.ParseBundle(bundle.Data))
}

// readFile reads one byte more than pemread takes, so that pemread refuses a file
// that is too large instead of seeing a part of it.
func readFile(path string) (pemread.Input, []finding) {
	input := pemread.Input{Name: path}
	file, err := os.Open(path)
	if err == nil {
		defer func() { _ = file.Close() }()
		input.Data, err = io.ReadAll(io.LimitReader(file, pemread.MaxBundleSize+1))
	}
	if err != nil {
		return input, []finding{{Status: unchecked, Cause: "unreadable", Problem: err.Error(), Cure: "check the path and its permissions"}}
	}
	return input, nil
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
