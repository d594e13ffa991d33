package engine

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/engine/certpath"
	"github.com/livecert/livecert/internal/engine/selector"
)

// Roles are the two ends of a handshake, by the usage that each needs.
var Roles = [...]x509.ExtKeyUsage{server: x509.ExtKeyUsageServerAuth, client: x509.ExtKeyUsageClientAuth}

const (
	server = iota
	client
)

// A roleSet has a flag for each of Roles.
type roleSet [len(Roles)]bool

// roles returns those in which the provider has been asked for a certificate.
// Until it is, it counts as a server's, unless it serves through a parent.
func (e *Engine) roles() roleSet {
	used := roleSet{server: e.firstAsked[server].Load() != nil, client: e.firstAsked[client].Load() != nil}
	used[server] = used[server] || !used[client] && !e.feed.followed()
	return used
}

// castRoles gives a role that a renewal cannot fill to its stand-in. That is
// ready for either role, but is listed and reported only for one that is in use:
// a server loses nothing when its certificate stops being for clients.
func (s *state) castRoles(used roleSet, r *Review) {
	s.offered, s.listed = s.Certs, s.Certs
	if !slices.ContainsFunc(s.Certs, func(c Cert) bool { return c.StandIns != [len(Roles)]*Cert{} }) {
		return
	}
	s.offered, s.listed = nil, nil
	for _, c := range s.Certs {
		var standIns, inUse []Cert
		needed, standing := used == roleSet{}, c.Priority
		for role, old := range c.StandIns {
			if old == nil || r.Passed(old.Chain[0].NotAfter.Add(time.Nanosecond)) {
				needed = needed || used[role]
				continue
			}
			standIn := *old
			standIn.Priority, standIn.Logger = keptFrom(standing, 1-role), c.Logger
			c.Priority, standIns = keptFrom(c.Priority, role), append(standIns, standIn)
			if used[role] {
				inUse = append(inUse, standIn)
				r.Add(c.HeldBack("lacks the usage "+certpath.UsageName(Roles[role]), old))
			}
		}
		if needed {
			inUse = append(inUse, c)
		}
		s.offered = append(append(s.offered, c), standIns...)
		s.listed = append(s.listed, slices.CompactFunc(inUse, sameTLS)...)
	}
}

func keptFrom(s selector.Priority, role int) selector.Priority {
	s.NotServer, s.NotClient = s.NotServer || role == server, s.NotClient || role == client
	return s
}
