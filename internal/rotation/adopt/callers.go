package adopt

import (
	"crypto/x509"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
)

// Callers are the clients of the main certificate, as far as the targets tell. They
// decide whether an adopted certificate is worth keeping while a new CA settles: what
// works for none of them has nothing to protect, and is replaced at once.
type Callers struct {
	Subject issue.Subject
	Targets target.Assessments
	// CAs are all those in the Secret and in the targets.
	CAs []*x509.Certificate
	// AreKnown is set if the certificate has been adopted, and some bundle shows what
	// its callers trust. Until then its root may be one that we have not seen.
	AreKnown bool
}

// AnyAccepts says whether some caller accepts leaf at that time.
func (c Callers) AnyAccepts(leaf *format.KeyPair, at time.Time) bool {
	accepting, _ := c.count(leaf, c.trusted(leaf), at)
	return accepting > 0 && !format.IsOutOfDate(leaf.Cert(), at)
}

// AllAccept says whether every caller accepts leaf at that time.
func (c Callers) AllAccept(leaf *format.KeyPair, at time.Time) bool {
	accepting, all := c.count(leaf, c.trusted(leaf), at)
	return accepting == all
}

// AnyCouldAccept says whether the names, usages and dates of leaf suit some caller,
// whatever that caller trusts.
func (c Callers) AnyCouldAccept(leaf *format.KeyPair, at time.Time) bool {
	accepting, _ := c.count(leaf, leaf.Certs(), at)
	return accepting > 0
}

// count returns for how many of the called hosts a caller that trusts cas accepts leaf.
func (c Callers) count(leaf *format.KeyPair, cas []*x509.Certificate, at time.Time) (accepting, all int) {
	hosts := c.hosts(leaf)
	for _, host := range hosts {
		if issue.HasHost(leaf.Cert(), host) && issue.Verify(leaf.Chain, c.Subject.Client(host, cas), at) == nil {
			accepting++
		}
	}
	return accepting, len(hosts)
}

// hosts returns the names by which leaf is called. Unless the targets tell, any
// configured name that leaf has may be one.
func (c Callers) hosts(leaf *format.KeyPair) []string {
	isMainHost := issue.Covering(c.Subject.Extending(leaf).Hosts)
	var hosts []string
	anyUnread := false
	for _, t := range c.Targets {
		anyUnread = anyUnread || t.ReadErr != nil
		for _, bundle := range t.Callers {
			if bundle.Host != "" && isMainHost(bundle.Host) {
				hosts = issue.AppendMissing(hosts, bundle.Host)
			}
		}
	}
	if len(hosts) > 0 && !anyUnread {
		return hosts
	}
	for _, host := range c.Subject.Hosts {
		if issue.HasHost(leaf.Cert(), host) {
			hosts = issue.AppendMissing(hosts, host)
		}
	}
	return hosts
}

// trusted returns what the callers of leaf can be taken to trust.
func (c Callers) trusted(leaf *format.KeyPair) []*x509.Certificate {
	anchorsLeaf := func(ca *x509.Certificate) bool { return trust.Anchors(ca, leaf.Chain) }
	if c.AreKnown || slices.ContainsFunc(c.CAs, anchorsLeaf) {
		return c.CAs
	}
	return leaf.Chain[len(leaf.Chain)-1:]
}
