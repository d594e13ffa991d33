package provider

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/utils/clock"
)

// standing is what a certificate's source, Chain and Select have decided about
// it. It travels with the certificate, so those decisions survive nesting.
type standing struct {
	// preference ranks the issuer and tier the source. Lower is better.
	preference, tier int
	// skipUnknownName and skipNoName keep it from clients that asked for a
	// name that no certificate covers, or for no name.
	skipUnknownName, skipNoName bool
	// strict also keeps it from servers that accept none of its issuers.
	strict bool
	// unready is set if its source fails readiness while it serves this.
	unready bool
}

// An index answers hellos without allocating. Its time depends only on how many
// candidates for the name are out of date, not on the number of certificates.
type index struct {
	exact map[string]*ranking
	// wildcard is keyed by what follows "*.".
	wildcard map[string]*ranking
	ips      map[netip.Addr]*ranking
	// The rankings for a hello that matches nothing; nil refuses it.
	unknownName, noName *ranking
	all                 *ranking

	clients []*candidate
	clock   clock.PassiveClock
}

func newIndex(certs []Certificate, clk clock.PassiveClock) *index {
	x := &index{
		exact:    make(map[string]*ranking, len(certs)),
		wildcard: map[string]*ranking{},
		ips:      map[netip.Addr]*ranking{},
		clock:    clk,
	}
	candidates := make([]*candidate, len(certs))
	for i, cert := range certs {
		candidates[i] = &candidate{Certificate: cert, key: kindOf(cert.TLS), order: i}
	}
	slices.SortStableFunc(candidates, func(a, b *candidate) int {
		return cmp.Or(a.standing.preference-b.standing.preference, a.standing.tier-b.standing.tier)
	})
	x.clients = fitFor(x509.ExtKeyUsageClientAuth, candidates)

	// Those that have expired go last, so that a handshake need not step over them.
	now := clk.Now()
	var expired []*candidate
	for _, c := range fitFor(x509.ExtKeyUsageServerAuth, candidates) {
		if now.After(c.TLS.Leaf.NotAfter) {
			expired = append(expired, c)
		} else {
			x.add(c)
		}
	}
	for _, c := range expired {
		x.add(c)
	}
	if len(x.wildcard) > 0 {
		for name, r := range x.exact {
			if _, err := netip.ParseAddr(name); err != nil {
				r.addWildcards(x.wildcard[parentDomain(name)])
			}
		}
	}
	return x
}

// fitFor leaves out certificates that forbid usage, unless all of them do.
func fitFor(usage x509.ExtKeyUsage, candidates []*candidate) []*candidate {
	fit := slices.DeleteFunc(slices.Clone(candidates), func(c *candidate) bool { return !allows(c.TLS.Leaf, usage) })
	if len(fit) == 0 {
		return candidates
	}
	return fit
}

func allows(leaf *x509.Certificate, usage x509.ExtKeyUsage) bool {
	return len(leaf.ExtKeyUsage)+len(leaf.UnknownExtKeyUsage) == 0 ||
		slices.Contains(leaf.ExtKeyUsage, usage) || slices.Contains(leaf.ExtKeyUsage, x509.ExtKeyUsageAny)
}

func (x *index) add(c *candidate) {
	for _, name := range c.TLS.Leaf.DNSNames {
		name = strings.ToLower(strings.TrimSuffix(name, "."))
		if parent, ok := strings.CutPrefix(name, "*."); ok && parent != "" {
			x.wildcard[parent] = x.wildcard[parent].with(c)
		} else {
			x.exact[name] = x.exact[name].with(c)
		}
	}
	for _, ip := range c.TLS.Leaf.IPAddresses {
		addr := addrOf(ip)
		x.ips[addr] = x.ips[addr].with(c)
		// Some clients send an address as the SNI, although RFC 6066 forbids it.
		x.exact[addr.String()] = x.exact[addr.String()].with(c)
	}
	if !c.standing.skipUnknownName {
		x.unknownName = x.unknownName.with(c)
	}
	if !c.standing.skipNoName {
		x.noName = x.noName.with(c)
	}
	x.all = x.all.with(c)
}

// sole returns the certificate that every hello gets, if there is one.
func (x *index) sole() *tls.Certificate {
	if x.unknownName == nil || x.noName == nil {
		return nil
	}
	return x.all.sole
}

func (x *index) forClientHello(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	var r *ranking
	switch {
	case hello == nil:
		// No handshake is under way, so there is nothing for strict mode to refuse.
		r = cmp.Or(x.noName, x.all)
	case hello.ServerName == "":
		if r = cmp.Or(x.forLocalAddress(hello.Conn), x.noName); r == nil {
			return nil, fmt.Errorf("%w: the client sent no server name, no certificate covers the local address, and strict mode has no default", ErrNoCertificate)
		}
	default:
		if r = x.exact[hello.ServerName]; r == nil {
			r = cmp.Or(x.forInexactName(hello.ServerName), x.unknownName)
		}
		if r == nil {
			return nil, fmt.Errorf("%w: none covers %.253q, and strict mode is on", ErrNoCertificate, hello.ServerName)
		}
	}
	if r.sole != nil {
		return r.sole, nil
	}
	return r.best(hello, x.clock.Now()), nil
}

// forInexactName matches a name in another letter case, with a final dot, or
// under a wildcard.
func (x *index) forInexactName(name string) *ranking {
	name = strings.TrimSuffix(name, ".")
	var buf [253]byte // the longest DNS name; on the stack, unlike strings.ToLower's result
	if len(name) > len(buf) {
		return nil
	}
	lower := buf[:len(name)]
	for i := range lower {
		c := name[i]
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		lower[i] = c
	}
	if r := x.exact[string(lower)]; r != nil {
		return r
	}
	return x.wildcard[string(lower[len(name)-len(parentDomain(name)):])]
}

func (x *index) forLocalAddress(conn net.Conn) *ranking {
	if conn == nil {
		return nil
	}
	switch addr := conn.LocalAddr().(type) {
	case *net.TCPAddr:
		return x.ips[addrOf(addr.IP)]
	case *net.UDPAddr:
		return x.ips[addrOf(addr.IP)]
	default:
		return nil
	}
}

// parentDomain returns name without its first label, or "" if there is none.
func parentDomain(name string) string {
	label, parent, _ := strings.Cut(name, ".")
	if label == "" {
		return ""
	}
	return parent
}

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
