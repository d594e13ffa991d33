package engine

import (
	"fmt"
	"slices"

	"github.com/livecert/livecert/internal/engine/selector"
)

// Roles are the two ends of a handshake, by the usage that each needs.
var Roles = [...]selector.Usage{server: selector.ServerAuth, client: selector.ClientAuth}

const (
	server = iota
	client
)

// usage reports on the certificates that go to handshakes which need it.
func (r *Review) usage(certs []Cert, usage selector.Usage) {
	noneHasIt := !slices.ContainsFunc(certs, func(c Cert) bool { return c.Usages().Has(usage) })
	for i := range certs {
		cert := &certs[i]
		switch {
		case cert.KeptFor.Has(usage):
			stays := cert.About("stays in service until it expires")
			r.Add(Failure(HeldBack, cert.Source, fmt.Errorf("%s; its renewal is held back, because it lacks the usage %s", stays, usage)))
		case noneHasIt && !cert.Replaced():
			r.Warn(CertificateUnusable, cert.Source, cert.About(fmt.Sprintf("is sent in handshakes that need the usage %s, which it lacks", usage)))
		}
	}
}
