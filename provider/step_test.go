package provider

import (
	"crypto/x509"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

var (
	caA, caB = testcerts.NewCA("a"), testcerts.NewCA("b")
	fromA    = certOf(caA.Leaf("a.test"))
	fromB    = certOf(caB.Leaf("b.test"))
)

func certOf(leaf *testcerts.Cert) serving.Cert {
	pair := leaf.TLS()
	return serving.NewCert(&pair, leaf.Chain, "pair")
}

func serves(certs ...serving.Cert) *result { return &result{Set: serving.Set{Certs: certs}} }

func trusts(cas ...*testcerts.Cert) *result {
	var list []*x509.Certificate
	for _, ca := range cas {
		list = append(list, ca.X509)
	}
	return &result{Set: serving.Set{Trust: serving.NewTrust(list), CAOnly: true}}
}

// summary has each certificate's issuer, preference and tier, and then all else.
func summary(r result) (lines []string) {
	for _, c := range r.Certs {
		line := fmt.Sprintf("%s %d/%d", c.Chain[0].Issuer.CommonName, c.Priority.Preference, c.Priority.Order)
		if c.Priority.SkipUnknownName {
			line += " named only"
		}
		lines = append(lines, line)
	}
	for _, ca := range r.Trust.CAs {
		lines = append(lines, "trusts "+ca.Subject.CommonName)
	}
	if r.CAOnly {
		lines = append(lines, "CAs only")
	}
	for _, c := range r.conditions {
		lines = append(lines, fmt.Sprint(c.Reason, " ", c.Subject))
	}
	return lines
}

func TestPureSteps(t *testing.T) {
	doubted := fromA
	doubted.Priority.Unready = true
	type children = []*result
	for name, c := range map[string]struct {
		step     decideFunc
		children children
		want     []string
	}{
		"a chain ranks by child":          {decideChain, children{serves(fromA), serves(), serves(fromB)}, []string{"a 0/0", "b 0/1"}},
		"a doubted child comes last":      {decideChain, children{{Set: serving.Set{Certs: []serving.Cert{doubted}, NotReady: errors.New("wait")}}, serves(fromB)}, []string{"b 0/1", "a 0/2"}},
		"a chain trusts its first bundle": {decideChain, children{trusts(), trusts(caB), trusts(caA)}, []string{"trusts b", "CAs only"}},
		"a bundle hides no missing pair":  {decideChain, children{serves(), trusts(caA)}, []string{"trusts a"}},
		"no option changes nothing":       {SelectOptions{}.decide, children{serves(fromA, fromB)}, []string{"a 0/0", "b 0/0"}},
		"an issuer is preferred": {
			SelectOptions{PreferIssuers: []Issuer{{Subject: "typo"}, {Subject: "b"}}}.decide, children{serves(fromA, fromB)},
			[]string{"a 2/0", "b 1/0", "IssuerUnmatched PreferIssuers[0]"},
		},
		"a default takes the rest":  {SelectOptions{DefaultName: "b.test"}.decide, children{serves(fromA, fromB)}, []string{"a 0/0 named only", "b 0/0"}},
		"a default may be mistyped": {SelectOptions{DefaultName: "c.test"}.decide, children{serves(fromA)}, []string{"a 0/0", "NameNotCovered DefaultName"}},
	} {
		t.Run(name, func(t *testing.T) {
			before := summary(*c.children[0])
			got, again := c.step(c.children, time.Now())
			assert.Equal(t, c.want, summary(got))
			assert.Zero(t, again)
			assert.Equal(t, before, summary(*c.children[0]), "a step changed its child's result")
		})
	}
}

func TestTrustedByStep(t *testing.T) {
	var by trustedBy
	now := time.Now()
	for i, row := range []struct {
		after       time.Duration
		source, cas *result
		want        []string
	}{
		{0, serves(fromA), trusts(), []string{"a 2/0"}},
		{0, serves(fromA), trusts(caA), []string{"a 0/0"}},
		{0, serves(fromB), trusts(caA), []string{"b 1/0", "a 0/0", "AwaitingTrust pair"}},
		{0, serves(fromB), trusts(caA, caB), []string{"b 0/0"}},
		{0, serves(fromB), trusts(caA), []string{"b 2/0", "AwaitingTrust pair"}},
		{48 * time.Hour, serves(fromB), trusts(caB), []string{"b 2/0", "AwaitingTrust pair"}},
	} {
		got, _ := by.decide([]*result{row.source, row.cas}, now.Add(row.after))
		assert.Equal(t, row.want, summary(got), "row %d", i)
	}
}
