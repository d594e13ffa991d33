package provider

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/internal/engine/serving"
)

// A serverVerifier stands in for crypto/tls in the config of [ClientConfig].
//
// Go programs add a check of their own by overwriting one of the two verification
// callbacks. Each of ours is therefore enough alone. A resumed handshake skips
// VerifyPeerCertificate, so there the session cache makes the second check.
type serverVerifier struct {
	config *tls.Config
	roots  CertificateProvider
	// sessions is nil if the config has no session cache.
	sessions *trustedSessions
	// baseVerifyPeer and baseVerifyConnection are the user's callbacks in Base, or nil.
	baseVerifyPeer       func([][]byte, [][]*x509.Certificate) error
	baseVerifyConnection func(tls.ConnectionState) error
	// recent spares the second callback the work that the first has just done.
	recent recentVerifications
}

// verifyServers makes config verify each server against the roots that are current then.
func verifyServers(config *tls.Config, roots CertificateProvider) {
	v := &serverVerifier{
		config:               config,
		roots:                roots,
		sessions:             wrapSessionCache(config, roots.Snapshot),
		baseVerifyPeer:       config.VerifyPeerCertificate,
		baseVerifyConnection: config.VerifyConnection,
	}
	config.InsecureSkipVerify = true
	config.VerifyPeerCertificate = v.verifyPeerCertificate
	config.VerifyConnection = v.verifyConnection
}

// verifyPeerCertificate is the first callback. It is not told what was dialled, nor
// which clone it runs in, so it can check only the ServerName of the original config.
func (v *serverVerifier) verifyPeerCertificate(raw [][]byte, _ [][]*x509.Certificate) error {
	roots, err := trustOf(v.roots.Snapshot())
	if err != nil {
		return err
	}
	certs := make([]*x509.Certificate, len(raw))
	for i, der := range raw {
		certs[i], err = x509.ParseCertificate(der)
		if err != nil {
			return fmt.Errorf("parsing the server's certificate: %w", err)
		}
	}
	chains, err := verifyPeer(v.config, certs, roots, x509.VerifyOptions{DNSName: v.config.ServerName})
	if err != nil {
		return err
	}
	if v.baseVerifyPeer != nil {
		if err := v.baseVerifyPeer(raw, chains); err != nil {
			return err
		}
	}
	v.recent.put(&verification{certs: certs, roots: roots, chains: chains})
	return nil
}

// verifyConnection is the second callback, and the only one in a resumed handshake.
func (v *serverVerifier) verifyConnection(state tls.ConnectionState) error {
	certs := state.PeerCertificates
	first := v.recent.take(certs)
	name, err := v.expectedName(state)
	if err != nil {
		return err
	}
	current, err := trustOf(v.roots.Snapshot())
	if err != nil {
		return err
	}
	roots := v.sessions.rootsFor(state, current)
	if first.stillHolds(roots, name, timeOf(v.config)) {
		state.VerifiedChains = first.chains
	} else {
		state.VerifiedChains, err = verifyPeer(v.config, certs, roots, x509.VerifyOptions{DNSName: name})
		if err != nil {
			return err
		}
	}

	// If the first callback has been replaced, the one in Base has not run yet.
	if v.baseVerifyPeer != nil && first == nil && !state.DidResume {
		if err := v.baseVerifyPeer(rawCertificates(certs), state.VerifiedChains); err != nil {
			return err
		}
	}
	if v.baseVerifyConnection != nil {
		return v.baseVerifyConnection(state)
	}
	return nil
}

// expectedName returns the host or the IP address that the server must be valid for.
func (v *serverVerifier) expectedName(state tls.ConnectionState) (string, error) {
	// state.ServerName is what was sent as SNI, so it is empty for an IP address.
	if state.ServerName != "" {
		return state.ServerName, nil
	}
	// If our config has a host name instead, the address is in a clone that we cannot see.
	if net.ParseIP(strings.Trim(v.config.ServerName, "[]")) != nil {
		return v.config.ServerName, nil
	}
	return "", errors.New("cannot tell which server name to expect: set ServerName, or dial IP addresses with a provider.Dialer")
}

// A verification says by which chains some roots have verified a server's certs.
type verification struct {
	certs  []*x509.Certificate
	roots  serving.Trust
	chains [][]*x509.Certificate
}

// stillHolds reports whether verifying again would give the same chains. v may be
// nil, or left over from another handshake with the same server.
func (v *verification) stillHolds(roots serving.Trust, name string, now time.Time) bool {
	if v == nil || !v.roots.Same(roots) || v.certs[0].VerifyHostname(name) != nil {
		return false
	}
	outOfDate := func(cert *x509.Certificate) bool { return now.Before(cert.NotBefore) || now.After(cert.NotAfter) }
	return !slices.ContainsFunc(slices.Concat(v.chains...), outOfDate)
}

// recentVerifications passes results from the first callback to the second. The two
// share nothing that identifies a handshake, so results are found by their
// certificates. It is a ring without a lock, and a result that is overwritten only
// costs a second verification.
type recentVerifications struct {
	ring [16]atomic.Pointer[verification]
	next atomic.Uint32
}

func (r *recentVerifications) put(v *verification) {
	position := r.next.Add(1) % uint32(len(r.ring))
	r.ring[position].Store(v)
}

// take removes a verification of certs and returns it. It returns nil if there is none.
func (r *recentVerifications) take(certs []*x509.Certificate) *verification {
	for i := range r.ring {
		v := r.ring[i].Load()
		if v == nil || !slices.EqualFunc(v.certs, certs, (*x509.Certificate).Equal) {
			continue
		}
		if r.ring[i].CompareAndSwap(v, nil) {
			return v
		}
	}
	return nil
}
