package rotation

import (
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// caOrganization marks the CAs that this package issues.
const caOrganization = "livecert"

func fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.Raw)
	return hex.EncodeToString(sum[:])
}

func fingerprints(certs []*x509.Certificate) []string {
	var ids []string
	for _, cert := range certs {
		ids = append(ids, fingerprint(cert))
	}
	return ids
}

func contains(certs []*x509.Certificate, cert *x509.Certificate) bool {
	return slices.ContainsFunc(certs, cert.Equal)
}

func filter(certs []*x509.Certificate, keep func(*x509.Certificate) bool) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(certs), func(cert *x509.Certificate) bool { return !keep(cert) })
}

// generationOf is positive for the subject of a CA that was issued for a Secret
// of this name, and zero for all others.
func (c *Config) generationOf(name pkix.Name) int {
	if !slices.Equal(name.Organization, []string{caOrganization}) ||
		!slices.Equal(name.OrganizationalUnit, []string{c.Main.Secret.String()}) {
		return 0
	}
	// 31 bits, so that counting on from a forged number cannot overflow.
	generation, err := strconv.ParseUint(name.SerialNumber, 10, 31)
	if err != nil {
		return 0
	}
	return int(generation)
}

// owns is true of another cluster's CA too: see lineage.go.
func (c *Config) owns(ca *x509.Certificate) bool { return c.generationOf(ca.Subject) > 0 }

func (c *Config) newestGeneration(cas []*x509.Certificate) int {
	newest := 0
	for _, ca := range cas {
		newest = max(newest, c.generationOf(ca.Subject))
	}
	return newest
}

func signed(issuer, cert *x509.Certificate) bool {
	return string(issuer.RawSubject) == string(cert.RawIssuer) && cert.CheckSignatureFrom(issuer) == nil
}

// anchors says whether chain leads to ca, dates aside.
func anchors(ca *x509.Certificate, chain []*x509.Certificate) bool {
	for i, cert := range chain {
		if cert.Equal(ca) || signed(ca, cert) {
			return true
		}
		if i+1 == len(chain) || !signed(chain[i+1], cert) {
			break
		}
	}
	return false
}

// unusable is true of a certificate that has expired, or that only a clock far
// in the future can have issued.
func unusable(cert *x509.Certificate, now time.Time) bool {
	return now.After(cert.NotAfter) || cert.NotBefore.After(now.Add(Backdate))
}

// life is measured from issuance, not from the backdated start.
func life(cert *x509.Certificate) time.Duration {
	whole := cert.NotAfter.Sub(cert.NotBefore)
	if whole > Backdate {
		return whole - Backdate
	}
	return whole
}

// dueForRenewal is true after two thirds of a certificate's life, provided that
// a successor which ends at newExpiry would outlast it.
func dueForRenewal(cert *x509.Certificate, now, newExpiry time.Time) bool {
	return unusable(cert, now) || cert.NotAfter.Sub(now) <= life(cert)/3 && newExpiry.After(cert.NotAfter)
}

// renewalTime is when dueForRenewal begins to hold of a successor that lasts for
// lifetime, unless its CA ends first.
func renewalTime(cert *x509.Certificate, lifetime time.Duration) time.Time {
	return later(cert.NotAfter.Add(-life(cert)/3), cert.NotAfter.Add(time.Second-lifetime.Truncate(time.Second)))
}

func hostsOf(leaf *x509.Certificate) []string {
	hosts := make([]string, 0, len(leaf.DNSNames)+len(leaf.IPAddresses))
	for _, name := range leaf.DNSNames {
		hosts = append(hosts, strings.ToLower(name))
	}
	for _, ip := range leaf.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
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

func covers(leaf *x509.Certificate, host string) bool {
	return slices.Contains(leaf.DNSNames, host) || leaf.VerifyHostname(host) == nil
}

// satisfiedBy says whether leaf has every name and usage of s. It may have more.
func (s Subject) satisfiedBy(leaf *x509.Certificate) bool {
	anyUsage := len(leaf.ExtKeyUsage) == 0 || slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny)
	return !slices.ContainsFunc(s.Hosts, func(host string) bool { return !covers(leaf, host) }) &&
		(anyUsage || !slices.ContainsFunc(s.Usages, func(u x509.ExtKeyUsage) bool { return !slices.Contains(leaf.ExtKeyUsage, u) }))
}

// extending returns s with the names and usages of leaf, which may be nil, kept.
// Old and new replicas of a rollout thus agree on one certificate.
func (s Subject) extending(leaf *KeyPair) Subject {
	if leaf == nil {
		return s
	}
	s.Hosts = appendMissing(hostsOf(leaf.Cert()), s.Hosts)
	s.Usages = appendMissing(leaf.Cert().ExtKeyUsage, s.Usages)
	return s
}

func appendMissing[T comparable](list, more []T) []T {
	list = slices.Clone(list)
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
