package provider

import (
	"cmp"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/livecert/livecert/internal/trust"
)

// maxPredecessors bounds how many replaced certificates of one source are kept,
// besides the one in service.
const maxPredecessors = 4

// liveTrust serves, of each source's certificate and those that it replaced,
// the one that some changing bundles accept.
type liveTrust struct {
	chooser trust.Chooser
	// versions holds each source's candidates, newest first.
	versions map[string][]Certificate
	// bundle is for TrustedBy, and gate for cabundle.Guard.
	bundle trust.Bundle
	gate   trust.Gate
}

// A pick is the outcome for one source.
type pick struct {
	trust.Choice
	name           string
	newest, served Certificate
}

func (t *liveTrust) choose(certs []Certificate, targets []trust.Target, now time.Time) []pick {
	t.chooser.Observe(targets, now)
	certs, _ = retier(certs, 0)
	picks := make([]pick, len(certs))
	names := make(uniqueNames, len(certs))
	past := t.versions
	t.versions = make(map[string][]Certificate, len(certs))
	for i, newest := range certs {
		name := names.take(newest.Source, "certificate", i)
		versions := []Certificate{newest}
		for _, older := range past[name] {
			if older.TLS == newest.TLS {
				versions[0] = older // It has the result of verifiedBy.
			} else if !now.After(older.TLS.Leaf.NotAfter) {
				versions = append(versions, older)
			}
		}
		choice := t.chooser.Choose(chainsOf(versions))
		if len(choice.Anchors) > 0 {
			versions[choice.Index] = versions[choice.Index].verifiedBy(choice.Anchors)
		} else if choice.Index == 0 {
			versions[0] = newest
		}
		served := versions[choice.Index]
		if versions = versions[:min(len(versions), 1+maxPredecessors)]; choice.Index >= len(versions) {
			versions = append(versions, served)
		}
		t.versions[name] = versions
		served.standing = newest.standing
		served.standing.Preference = choice.Rank
		picks[i] = pick{choice, name, newest, served}
	}
	return picks
}

// trustedBy sets the certificates of next by the CAs of [SelectOptions.TrustedBy].
// It returns when time alone could change the result, or zero.
func (t *liveTrust) trustedBy(next *Snapshot, certs []Certificate, bundle *Snapshot) time.Time {
	if !slices.Equal(t.bundle.CAs(), bundle.CAs) {
		t.bundle = trust.NewBundle(bundle.CAs)
	}
	unread := bundle.ChangedAt.IsZero() && len(bundle.CAs) == 0 && bundle.LoadErr == nil
	target := trust.Target{Entries: []trust.NamedEntry{{Entry: trust.Entry{Bundle: t.bundle}}}}
	untrusted := 0
	for _, p := range t.choose(certs, []trust.Target{target}, next.clock.Now()) {
		if p.Index > 0 {
			// It may have names that its predecessor lacks.
			p.newest.standing.Preference = p.Rank + 1
			next.Certificates = append(next.Certificates, p.newest)
		}
		next.Certificates = append(next.Certificates, p.served)
		if p.Index == 0 && p.Accepted() {
			t.versions[p.name] = []Certificate{p.newest}
		} else if untrusted++; untrusted <= maxListed && !unread {
			next.Warnings = append(next.Warnings, p.newest.about("is not verified by the CAs of TrustedBy"))
		}
	}
	return t.chooser.Again()
}

// guard is like trustedBy for cabundle.Guard, which also judges the result.
// problem is what keeps the targets from being written, if anything.
func (t *liveTrust) guard(next, source *Snapshot, clients trust.Clients, problem error) time.Time {
	now, newest := next.clock.Now(), chainsOf(source.Certificates)
	known := slices.Clone(newest)
	for _, versions := range t.versions {
		known = append(known, chainsOf(versions)...)
	}
	targets := clients.Targets(known)
	picks := t.choose(source.Certificates, targets, now)
	held := 0
	for _, p := range picks {
		next.Certificates = append(next.Certificates, p.served)
		if p.Index == 0 {
			continue
		}
		if held++; held <= maxListed {
			next.Warnings = append(next.Warnings, p.newest.about("is held back")+": "+p.HeldBack.Error())
		}
	}
	obstacles := t.judge(next, targets)
	clients.Chose(trust.Outcome{CAs: source.CAs, Chains: newest, Accepted: held == 0 && len(obstacles) == 0})

	if !slices.ContainsFunc(targets, func(t trust.Target) bool { return !t.Optional }) {
		return t.chooser.Again() // There is nobody to wait for.
	}
	open, opensAt := t.gate.Observe(len(obstacles) == 0 && len(picks) > 0, now)
	if !open {
		waiting := errors.New("the targets have only just accepted the certificate")
		if len(obstacles) > 0 {
			waiting = joinErrors(errors.New(strings.Join(obstacles[:min(len(obstacles), maxListed)], "; ")), problem)
		}
		next.notReady = joinErrors(next.notReady, waiting)
		for i, p := range picks {
			next.Certificates[i].standing.Unready = true
			if len(obstacles) == 0 {
				t.chooser.TakeAsSettled(p.Anchors)
			}
		}
	}
	return trust.Sooner(t.chooser.Again(), opensAt)
}

// judge adds the targets' verdicts and warnings to next, and returns what
// stands in the way of readiness.
func (t *liveTrust) judge(next *Snapshot, targets []trust.Target) (obstacles []string) {
	ranked := slices.SortedStableFunc(slices.Values(next.Certificates), func(a, b Certificate) int {
		return cmp.Or(a.standing.Preference-b.standing.Preference, a.standing.Tier-b.standing.Tier)
	})
	served := func(host string) []*x509.Certificate {
		return ranked[max(0, slices.IndexFunc(ranked, func(c Certificate) bool { return trust.Covers(c.TLS.Leaf, host) }))].chain
	}
	for _, target := range targets {
		var faults []string
		if len(ranked) > 0 {
			faults = t.chooser.Refusals(target, served)
		}
		next.Warnings = slices.Concat(next.Warnings, target.Warnings, faults)
		if target.Err != nil {
			faults = append(faults, target.Err.Error())
		}
		next.Verdicts = append(next.Verdicts, Verdict{Target: target.Name, Optional: target.Optional, Accepts: len(ranked) > 0 && len(faults) == 0})
		if !target.Optional && !target.Deferred {
			obstacles = append(obstacles, faults...)
		}
	}
	return obstacles
}

func chainsOf(certs []Certificate) [][]*x509.Certificate {
	chains := make([][]*x509.Certificate, len(certs))
	for i, cert := range certs {
		chains[i] = cert.chain
	}
	return chains
}
