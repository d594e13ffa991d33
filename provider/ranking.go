package provider

import (
	"bytes"
	"crypto/tls"
	"slices"
	"time"
)

// A candidate is a certificate, prepared for ranking.
type candidate struct {
	Certificate
	key   keyKind
	order int
}

// A ranking holds the candidates for one name.
type ranking struct {
	// sole is set if there is nothing to choose.
	sole   *tls.Certificate
	groups []keyGroup
	// wildcards also cover the name. They are shared, not copied, so that the
	// index stays linear in size.
	wildcards []keyGroup
}

// A keyGroup holds candidates that a peer can use either all or none of.
type keyGroup struct {
	key keyKind
	// candidates are best first, except that expired ones may come last.
	candidates []*candidate
	// top is the best, dates aside.
	top *candidate
}

// with adds c to r, which may be nil.
func (r *ranking) with(c *candidate) *ranking {
	if r == nil {
		r = &ranking{sole: c.TLS}
	} else if r.sole != c.TLS {
		r.sole = nil
	}
	i := slices.IndexFunc(r.groups, func(g keyGroup) bool { return g.key == c.key })
	if i < 0 {
		i = len(r.groups)
		r.groups = append(r.groups, keyGroup{key: c.key, top: c})
	}
	group := &r.groups[i]
	group.candidates = append(group.candidates, c)
	if (score{candidate: c}).beats(score{candidate: group.top}) {
		group.top = c
	}
	return r
}

func (r *ranking) addWildcards(wildcards *ranking) {
	if wildcards == nil {
		return
	}
	r.wildcards = wildcards.groups
	if r.sole != wildcards.sole {
		r.sole = nil
	}
}

func (r *ranking) best(hello *tls.ClientHelloInfo, now time.Time) *tls.Certificate {
	var best score
	offer := offerOf(hello)
	for i, groups := range [...][]keyGroup{r.groups, r.wildcards} {
		for _, group := range groups {
			s := score{candidate: group.top, support: offer.support(group.key), wildcard: i == 1}
			for _, c := range group.candidates {
				if inDate(c.TLS.Leaf, now) {
					s.candidate, s.inDate = c, true
					break
				}
			}
			if best.candidate == nil || s.beats(best) {
				best = s
			}
		}
	}
	return best.candidate.TLS
}

// A score is how well a candidate suits one handshake.
type score struct {
	candidate *candidate
	support   support
	inDate    bool
	// accepted is set if a server listed one of its issuers.
	accepted bool
	wildcard bool
}

// beats is the order of selection, after names.
func (s score) beats(other score) bool {
	mine, theirs := &s.candidate.standing, &other.candidate.standing
	switch {
	case min(s.support, supportedIn13) != min(other.support, supportedIn13):
		return s.support > other.support
	case s.inDate != other.inDate:
		return s.inDate
	case s.accepted != other.accepted:
		return s.accepted
	case mine.preference != theirs.preference:
		return mine.preference < theirs.preference
	case s.support != other.support:
		return s.support > other.support
	case mine.tier != theirs.tier:
		return mine.tier < theirs.tier
	case s.wildcard != other.wildcard:
		return other.wildcard
	default:
		return s.candidate.order < other.candidate.order
	}
}

func (x *index) forCertificateRequest(request *tls.CertificateRequestInfo) *tls.Certificate {
	if len(x.clients) == 1 && !x.clients[0].standing.strict {
		return x.clients[0].TLS
	}
	now := x.clock.Now()
	var best score
	for _, c := range x.clients {
		s := score{candidate: c, support: c.key.supportInRequest(request), inDate: inDate(c.TLS.Leaf, now), accepted: c.acceptedBy(request)}
		if c.standing.strict && !s.accepted {
			continue
		}
		if s.support == supported && s.inDate && s.accepted {
			return c.TLS // The rest of the order is that of x.clients.
		}
		if best.candidate == nil || s.beats(best) {
			best = s
		}
	}
	if best.candidate == nil {
		return &tls.Certificate{}
	}
	return best.candidate.TLS
}

func (c *candidate) acceptedBy(request *tls.CertificateRequestInfo) bool {
	if request == nil || len(request.AcceptableCAs) == 0 {
		return true
	}
	for _, cert := range c.chain {
		for _, subject := range request.AcceptableCAs {
			if bytes.Equal(cert.RawIssuer, subject) {
				return true
			}
		}
	}
	return false
}
