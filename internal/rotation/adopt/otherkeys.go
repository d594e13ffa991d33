package adopt

import (
	"crypto/x509"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
)

// This file finds this server's certificate under keys that the rotator does not use,
// as kube-webhook-certgen keeps it under "ca", "cert" and "key". Those keys are not the
// rotator's to remove, so such a pair becomes worthless only when its CA leaves the bundles.

// PairUnderOtherKeys returns such a certificate with its key, and its CAs from anywhere
// in secret. The pair is nil if there is none, or if secret is.
func (j Judge) PairUnderOtherKeys(secret *corev1.Secret) (*format.KeyPair, []*x509.Certificate) {
	if secret == nil {
		return nil, nil
	}
	var certs []*x509.Certificate
	for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
		certs = trust.Union(certs, pemread.Salvage(secret.Data[key]))
	}
	others := format.OtherKeys(secret)
	for _, chain := range j.chainsUnder(secret.Data, others) {
		for _, key := range others {
			pair := format.ReadPair(pemread.EncodeCertificates(chain...), secret.Data[key])
			if pair != nil {
				return pair, anchorsOf(chain, trust.Without(certs, chain))
			}
		}
	}
	return nil, nil
}

// CAsForOtherKeys returns those of candidates that verify such a certificate, and that
// the rotator did not make. secret may be nil.
func (j Judge) CAsForOtherKeys(secret *corev1.Secret, candidates []*x509.Certificate) []*x509.Certificate {
	if secret == nil {
		return nil
	}
	var cas []*x509.Certificate
	for _, chain := range j.chainsUnder(secret.Data, format.OtherKeys(secret)) {
		cas = trust.Union(cas, anchorsOf(chain, candidates))
	}
	return trust.Filter(cas, j.Naming.IsAdopted)
}

// chainsUnder returns the chains under keys that begin with a certificate for this server.
func (j Judge) chainsUnder(data map[string][]byte, keys []string) [][]*x509.Certificate {
	var chains [][]*x509.Certificate
	for _, key := range keys {
		chain := pemread.Salvage(data[key])
		if len(chain) > 0 && j.IsForServer(chain[0]) && !j.Naming.IsOwn(chain[0]) {
			chains = append(chains, chain)
		}
	}
	return chains
}

func anchorsOf(chain, candidates []*x509.Certificate) []*x509.Certificate {
	return trust.Filter(candidates, func(ca *x509.Certificate) bool { return trust.Anchors(ca, chain) })
}
