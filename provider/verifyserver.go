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
// Setting a callback is how Go programs add a check, so each of its two is
// enough alone. A resumed handshake skips VerifyPeerCertificate; there the
// session cache is the second.
type serverVerifier struct {
	config   *tls.Config
	roots    CertificateProvider
	sessions *trustedSessions
	// These are the callbacks of Base.
	basePeer       func([][]byte, [][]*x509.Certificate) error
	baseConnection func(tls.ConnectionState) error
	verified       handover
}

func verifyServers(config *tls.Config, roots CertificateProvider) {
	v := &serverVerifier{
		config: config, roots: roots, sessions: resumeOnlyUnder(config, roots.Snapshot),
		basePeer: config.VerifyPeerCertificate, baseConnection: config.VerifyConnection,
	}
	config.InsecureSkipVerify = true
	config.VerifyPeerCertificate, config.VerifyConnection = v.verifyPeerCertificate, v.verifyConnection
}

func (v *serverVerifier) verifyPeerCertificate(raw [][]byte, _ [][]*x509.Certificate) error {
	trust, err := trustOf(v.roots.Snapshot())
	if err != nil {
		return err
	}
	certs := make([]*x509.Certificate, len(raw))
	for i := range raw {
		if certs[i], err = x509.ParseCertificate(raw[i]); err != nil {
			return fmt.Errorf("parsing the server's certificate: %w", err)
		}
	}
	// This callback is not told what was dialled, nor which clone it runs in.
	chains, err := verifyPeer(v.config, certs, trust, x509.VerifyOptions{DNSName: v.config.ServerName})
	if err != nil {
		return err
	}
	if v.basePeer != nil {
		if err := v.basePeer(raw, chains); err != nil {
			return err
		}
	}
	v.verified.put(&verification{certs: certs, roots: trust, chains: chains})
	return nil
}

func (v *serverVerifier) verifyConnection(state tls.ConnectionState) error {
	certs := state.PeerCertificates
	earlier := v.verified.take(certs)
	// state.ServerName is the SNI, which is empty for an IP address. If our
	// config names a host, the address is that of a clone, which we cannot see.
	name := state.ServerName
	if name == "" && net.ParseIP(strings.Trim(v.config.ServerName, "[]")) != nil {
		name = v.config.ServerName
	}
	if name == "" {
		return errors.New("cannot tell which server name to expect: set ServerName, or dial IP addresses with a provider.Dialer")
	}
	trust, err := trustOf(v.roots.Snapshot())
	if err != nil {
		return err
	}
	roots := v.sessions.rootsFor(state, trust)
	if earlier.holds(roots, name, timeOf(v.config)) {
		state.VerifiedChains = earlier.chains
	} else if state.VerifiedChains, err = verifyPeer(v.config, certs, roots, x509.VerifyOptions{DNSName: name}); err != nil {
		return err
	}
	if v.basePeer != nil && earlier == nil && !state.DidResume {
		if err := v.basePeer(rawCertificates(certs), state.VerifiedChains); err != nil {
			return err
		}
	}
	if v.baseConnection != nil {
		return v.baseConnection(state)
	}
	return nil
}

// A verification says by which chains some roots vouched for a server's certs.
type verification struct {
	certs  []*x509.Certificate
	roots  serving.Trust
	chains [][]*x509.Certificate
}

// holds reports whether verifying again would give the same chains. v may be
// nil, or left over from another handshake.
func (v *verification) holds(roots serving.Trust, name string, now time.Time) bool {
	outOfDate := func(cert *x509.Certificate) bool { return now.Before(cert.NotBefore) || now.After(cert.NotAfter) }
	return v != nil && v.roots.Same(roots) && v.certs[0].VerifyHostname(name) == nil &&
		!slices.ContainsFunc(slices.Concat(v.chains...), outOfDate)
}

// A handover takes verifications from the first callback to the second, which
// share nothing that identifies a handshake. It takes no lock, and keeps only
// the latest few: one that is lost costs a second verification.
type handover struct {
	slots [16]atomic.Pointer[verification]
	next  atomic.Uint32
}

func (h *handover) put(v *verification) { h.slots[h.next.Add(1)%uint32(len(h.slots))].Store(v) }

func (h *handover) take(certs []*x509.Certificate) *verification {
	for i := range h.slots {
		v := h.slots[i].Load()
		if v != nil && slices.EqualFunc(v.certs, certs, (*x509.Certificate).Equal) && h.slots[i].CompareAndSwap(v, nil) {
			return v
		}
	}
	return nil
}
