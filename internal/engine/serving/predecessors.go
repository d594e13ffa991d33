package serving

import (
	"crypto/x509"
	"time"
)

// maxPredecessors bounds how many replaced certificates of one source are kept,
// besides the one in service.
const maxPredecessors = 4

// Predecessors remembers the certificates that a child has replaced, for a parent
// that may go on serving them. The zero value is ready to use.
type Predecessors struct {
	// bySource holds the versions of each certificate, newest first.
	bySource map[string][]Cert
}

// Choose calls choose with the versions of each of certs: itself, and then the
// unexpired ones that it replaced, newest first. All have its priority. choose
// returns the index of the one that is served, and whether to forget the others.
func (p *Predecessors) Choose(certs []Cert, now time.Time, choose func(versions []Cert) (served int, forget bool)) {
	certs, _ = Renumber(certs, 0)
	names := make(UniqueNames, len(certs))
	bySource := make(map[string][]Cert, len(certs))
	for i, newest := range certs {
		name := names.Take(newest.Source, "certificate", i)
		versions := []Cert{newest}
		for _, older := range p.bySource[name] {
			if older.TLS != newest.TLS && !now.After(older.Chain[0].NotAfter) {
				older.Priority = newest.Priority
				versions = append(versions, older)
			}
		}

		served, forget := choose(versions)
		keep := min(len(versions), 1+maxPredecessors)
		if forget {
			keep = 1
		}
		bySource[name] = versions[:keep]
		// The one in service stays, however many renewals have come since.
		if served >= keep {
			bySource[name] = append(bySource[name], versions[served])
		}
	}
	p.bySource = bySource
}

// Chains returns the chains of all that are remembered.
func (p *Predecessors) Chains() [][]*x509.Certificate {
	var chains [][]*x509.Certificate
	for _, versions := range p.bySource {
		chains = append(chains, Chains(versions)...)
	}
	return chains
}
