package rotation

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/pki/trust"
)

// canIssue is false of what was adopted without a CA key, or with one that is of no use.
func (d *decision) canIssue(s *State) bool { return s.Signer != nil && d.view.Main.signerErr == nil }

// servedWorks says whether some callers accept the stored certificate, and
// whether all will until a staged CA can have settled. One that we can reissue
// counts as accepted.
func (d *decision) servedWorks(s *State) (some, all bool) {
	switch {
	case d.canIssue(s):
		return true, true
	case s.Leaf == nil:
		return false, false
	}
	_, all = d.works(s.Leaf, d.callersCAs(s.Leaf), d.now.Wall.Add(2*d.Settle))
	return d.worthKeeping(s.Leaf), all
}

// calledHosts returns the names that the main certificate, leaf, is called by.
// Unless the targets tell, any configured name that it has may be one.
func (d *decision) calledHosts(leaf *KeyPair) (hosts []string) {
	var names x509.Certificate
	addHosts(&names, d.Main.extending(leaf).Hosts)
	unknown := false
	for _, t := range d.targets {
		unknown = unknown || t.ReadErr != nil
		for _, slot := range t.Callers {
			if slot.Host != "" && names.VerifyHostname(slot.Host) == nil {
				hosts = appendMissing(hosts, []string{slot.Host})
			}
		}
	}
	if unknown || hosts == nil {
		lacked := func(host string) bool { return !covers(leaf.Cert(), host) }
		return appendMissing(hosts, slices.DeleteFunc(slices.Clone(d.Main.Hosts), lacked))
	}
	return hosts
}

// works says whether some and whether all callers accept leaf if they trust cas.
// What works for none has nothing to protect.
func (d *decision) works(leaf *KeyPair, cas []*x509.Certificate, at time.Time) (some, all bool) {
	hosts := d.calledHosts(leaf)
	refused := slices.DeleteFunc(slices.Clone(hosts), func(host string) bool {
		return covers(leaf.Cert(), host) && verify(leaf.Chain, d.Main.client(host, cas), at) == nil
	})
	return len(refused) < len(hosts), len(refused) == 0
}

// callersCAs returns what the callers of an adopted leaf can be taken to trust.
func (d *decision) callersCAs(leaf *KeyPair) []*x509.Certificate {
	cas := trust.Union(d.view.Main.CAs, d.targetCAs)
	known := slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return anchors(ca, leaf.Chain) })
	// Before the adoption, or without a bundle to look at, its root may be one that we have not seen.
	mayBeUnseen := d.state == nil || !slices.ContainsFunc(d.targets, hasCallers)
	if !known && mayBeUnseen {
		return leaf.Chain[len(leaf.Chain)-1:]
	}
	return cas
}

// worthKeeping says whether any caller accepts an adopted leaf now.
func (d *decision) worthKeeping(leaf *KeyPair) bool {
	some, _ := d.works(leaf, d.callersCAs(leaf), d.now.Wall)
	return some && !unusable(leaf.Cert(), d.now.Wall)
}

// ofUse says whether any caller that trusts leaf could accept it.
func (d *decision) ofUse(leaf *KeyPair) bool {
	some, _ := d.works(leaf, certOf(leaf), d.now.Wall)
	return some
}

// client returns one that trusts cas, and calls the certificate of s by host.
func (s Subject) client(host string, cas []*x509.Certificate) trust.Entry {
	if !slices.Contains(s.Usages, x509.ExtKeyUsageServerAuth) {
		host = ""
	}
	return trust.Entry{Host: host, Bundle: trust.NewBundle(cas)}
}

// checkSigner finds out by trying whether someone else's CA can issue all that
// we need, as one with name constraints may not. Its dates play no part.
func (c *Config) checkSigner(ca, leaf *KeyPair) error {
	trial := *c
	trial.RSABits = 0 // RSA keys are slow to make.
	for i, subject := range append([]Subject{c.Main}, c.Extras...) {
		if !(Subject{Usages: subject.Usages}).satisfiedBy(ca.Cert()) {
			return fmt.Errorf("its extended key usage rules out the certificate of secret %s", subject.Secret)
		}
		if i == 0 {
			subject = subject.extending(leaf)
		}
		if _, err := trial.newLeaf(subject, ca, nil, ca.Cert().NotBefore); err != nil {
			return err
		}
	}
	return nil
}
