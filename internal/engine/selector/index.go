package selector

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/utils/clock"
)

// An Index finds the candidates for a hello in constant time. It is immutable.
type Index struct {
	exact map[string]*ranking
	// wildcard is keyed by what follows "*.".
	wildcard map[string]*ranking
	ips      map[netip.Addr]*ranking
	// unknownName and noName are for a hello that matches nothing. Nil refuses it.
	unknownName, noName *ranking
	// all has every candidate that a server may send.
	all *ranking
	// newest answers a nil hello. It leaves out the replaced candidates, and is
	// the index itself if there are none.
	newest *Index

	// clients are the candidates that a client may send, in order of priority.
	clients []*entry
	// mixedClients is set if their key types differ.
	mixedClients bool
	clock        clock.PassiveClock
}

// New indexes candidates, which are listed most preferred first. It keeps them.
func New(candidates []Candidate, clk clock.PassiveClock) *Index {
	x := &Index{
		exact:    make(map[string]*ranking, len(candidates)),
		wildcard: map[string]*ranking{},
		ips:      map[netip.Addr]*ranking{},
		clock:    clk,
	}
	entries := make([]*entry, len(candidates))
	for i := range candidates {
		entries[i] = &entry{Candidate: &candidates[i], key: keyTypeOf(candidates[i].TLS), position: i}
	}
	slices.SortStableFunc(entries, byPriority)
	x.clients = meantFor(ClientAuth, entries)
	x.mixedClients = slices.ContainsFunc(x.clients, func(e *entry) bool { return e.key != x.clients[0].key })
	for _, e := range meantFor(ServerAuth, entries) {
		x.add(e)
	}
	if len(x.wildcard) > 0 {
		for name, r := range x.exact {
			if _, err := netip.ParseAddr(name); err != nil {
				r.addWildcards(x.wildcard[parentDomain(name)])
			}
		}
	}
	x.newest = x
	if slices.ContainsFunc(candidates, isReplaced) {
		x.newest = New(slices.DeleteFunc(slices.Clone(candidates), isReplaced), clk)
	}
	return x
}

func isReplaced(c Candidate) bool { return c.Replaced }

// meantFor leaves out the certificates that lack usage. If all of them do, the
// newest compete anyway, so that the peer's error names the cause.
func meantFor(usage Usage, entries []*entry) []*entry {
	meant := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return !e.Usages.Has(usage) })
	if len(meant) > 0 {
		return meant
	}
	return slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.Replaced })
}

func (x *Index) add(e *entry) {
	for _, name := range e.TLS.Leaf.DNSNames {
		name = strings.ToLower(strings.TrimSuffix(name, "."))
		if parent, ok := strings.CutPrefix(name, "*."); ok && parent != "" {
			x.wildcard[parent] = x.wildcard[parent].with(e)
		} else {
			x.exact[name] = x.exact[name].with(e)
		}
	}
	for _, ip := range e.TLS.Leaf.IPAddresses {
		addr := addrOf(ip)
		x.ips[addr] = x.ips[addr].with(e)
		// Some clients send an address as the SNI, although RFC 6066 forbids it.
		x.exact[addr.String()] = x.exact[addr.String()].with(e)
	}
	if !e.Priority.SkipUnknownName {
		x.unknownName = x.unknownName.with(e)
	}
	if !e.Priority.SkipNoName {
		x.noName = x.noName.with(e)
	}
	x.all = x.all.with(e)
}

// Sole returns the certificate that every hello gets, if there is one.
func (x *Index) Sole() *tls.Certificate {
	if x.unknownName == nil || x.noName == nil {
		return nil
	}
	return x.all.sole
}

// ForClientHello returns the certificate to serve, or nil if there is none or
// strict mode allows none. It also says whether the hello, which may be nil,
// asks for a name that no certificate covers.
func (x *Index) ForClientHello(hello *tls.ClientHelloInfo) (cert *tls.Certificate, uncovered bool) {
	var r *ranking
	switch {
	case hello == nil:
		// No handshake is under way, so there is nothing for strict mode to refuse.
		r = cmp.Or(x.newest.noName, x.newest.all)
	case hello.ServerName == "":
		r = cmp.Or(x.forLocalAddress(hello.Conn), x.noName)
	default:
		r = x.exact[hello.ServerName]
		if r == nil {
			r = x.forInexactName(hello.ServerName)
		}
		if r == nil {
			uncovered = true
			r = x.unknownName
		}
	}
	switch {
	case r == nil:
		return nil, uncovered
	case r.sole != nil:
		return r.sole, uncovered
	default:
		return r.best(hello, x.clock.Now()), uncovered
	}
}

// forInexactName matches a name in another letter case, with a final dot, or
// under a wildcard.
func (x *Index) forInexactName(name string) *ranking {
	name = strings.TrimSuffix(name, ".")
	// This holds the longest DNS name. It is on the stack, where strings.ToLower would allocate.
	var buf [253]byte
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
	parent := lower[len(name)-len(parentDomain(name)):]
	return x.wildcard[string(parent)]
}

func (x *Index) forLocalAddress(conn net.Conn) *ranking {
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
