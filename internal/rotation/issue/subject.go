package issue

import (
	"crypto/x509"
	"net"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
)

// A Subject is what one certificate must say, and where it is kept.
type Subject struct {
	Secret        types.NamespacedName
	CommonName    string
	Organizations []string
	// Hosts are lower-case DNS names and canonical IP addresses.
	Hosts  []string
	Usages []x509.ExtKeyUsage
}

// SecretName is how conditions refer to the Secret.
func (s Subject) SecretName() string { return "secret " + s.Secret.String() }

// IsServer says whether the certificate is for server authentication.
func (s Subject) IsServer() bool { return slices.Contains(s.Usages, x509.ExtKeyUsageServerAuth) }

// IsSatisfiedBy says whether cert has every name and usage of s. It may have more.
func (s Subject) IsSatisfiedBy(cert *x509.Certificate) bool {
	for _, host := range s.Hosts {
		if !HasHost(cert, host) {
			return false
		}
	}
	return hasUsages(cert, s.Usages)
}

func hasUsages(cert *x509.Certificate, usages []x509.ExtKeyUsage) bool {
	if len(cert.ExtKeyUsage) == 0 || slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageAny) {
		return true
	}
	for _, usage := range usages {
		if !slices.Contains(cert.ExtKeyUsage, usage) {
			return false
		}
	}
	return true
}

// Extending returns s with the names and usages of leaf, which may be nil, added.
// That is how the old and new replicas of a rollout agree on one certificate.
func (s Subject) Extending(leaf *format.KeyPair) Subject {
	if leaf == nil {
		return s
	}
	s.Hosts = AppendMissing(Hosts(leaf.Cert()), s.Hosts...)
	s.Usages = AppendMissing(leaf.Cert().ExtKeyUsage, s.Usages...)
	return s
}

// Client returns a client that trusts cas, and calls the certificate of s by host.
func (s Subject) Client(host string, cas []*x509.Certificate) trust.Entry {
	if !s.IsServer() {
		host = ""
	}
	return trust.Entry{Host: host, Bundle: trust.NewBundle(cas)}
}

// Hosts returns the names of cert, in the form of [Subject.Hosts].
func Hosts(cert *x509.Certificate) []string {
	hosts := make([]string, 0, len(cert.DNSNames)+len(cert.IPAddresses))
	for _, name := range cert.DNSNames {
		hosts = append(hosts, strings.ToLower(name))
	}
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}

// HasHost says whether cert is valid for host, which may itself be a wildcard.
func HasHost(cert *x509.Certificate, host string) bool {
	return slices.Contains(cert.DNSNames, host) || cert.VerifyHostname(host) == nil
}

// Covering returns the test of whether a certificate for hosts would be valid for a host.
func Covering(hosts []string) func(host string) bool {
	var cert x509.Certificate
	addHosts(&cert, hosts)
	return func(host string) bool { return cert.VerifyHostname(host) == nil }
}

func addHosts(cert *x509.Certificate, hosts []string) {
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			cert.IPAddresses = append(cert.IPAddresses, ip)
		} else {
			cert.DNSNames = append(cert.DNSNames, host)
		}
	}
}

// AppendMissing returns a copy of list with those of more that it lacks.
func AppendMissing[T comparable](list []T, more ...T) []T {
	list = slices.Clone(list)
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
