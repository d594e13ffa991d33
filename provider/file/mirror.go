package file

import (
	"cmp"
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/internal/engine/logging"
	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/volume"
)

// mirrorCheck is how often Mirror repairs its files, or retries, unprompted.
const mirrorCheck = 5 * time.Second

// Mirror keeps tls.crt, tls.key and ca.crt in dir equal to what p serves, for
// code and sidecars that want paths. It does not start p. It blocks until ctx
// ends, then returns nil and leaves the files.
//
// The files change together by one rename, as in a kubelet volume, so a crash
// leaves the old ones or the new ones. The key has mode 0600 unless [MirrorWith]
// says otherwise. An emptyDir with medium Memory keeps it off the disk.
//
// The pair is the one that a server sends to a client with no name, and ca.crt is
// there only while p has CAs. Nothing is written while p has nothing to serve, so a
// reader that needs the files at its start must wait for them.
//
// Mirror replaces and removes only what it wrote. If its first write fails, as
// when dir has a tls.crt of another's, it returns the error. Later failures go
// to ctx's logger, once, and are retried every 5 seconds, which is also how soon
// altered files are repaired. Only one Mirror may use a directory. It does not
// work on Windows.
func Mirror(ctx context.Context, p provider.CertificateProvider, dir string) error {
	return MirrorWith(ctx, p, dir, MirrorOptions{})
}

// MirrorOptions configures [MirrorWith].
type MirrorOptions struct {
	// KeyMode is the mode of tls.key, whatever the umask. Zero means 0600, which
	// a sidecar under another user cannot read. 0640 lets the pod's fsGroup read
	// it, and 0644 every container that mounts the volume.
	KeyMode fs.FileMode
}

// MirrorWith is [Mirror] with options.
func MirrorWith(ctx context.Context, p provider.CertificateProvider, dir string, opts MirrorOptions) error {
	keyMode := cmp.Or(opts.KeyMode, 0o600)
	tooOpen := keyMode&^0o644 != 0
	ownerReads := keyMode&0o400 != 0
	switch {
	case p == nil || dir == "":
		return errors.New("file: Mirror needs a provider and a directory")
	case tooOpen || !ownerReads:
		return fmt.Errorf("file: KeyMode %#o must let the owner read, and allow no more than 0o644 does: give it in octal, such as 0o640", uint32(keyMode))
	}
	log := logging.Default(logr.FromContextOrDiscard(ctx)).WithValues("dir", dir)
	var written, failing bool
	var follower serving.Follower
	for ctx.Err() == nil {
		s := p.Snapshot()
		files, err := mirrorFiles(p, s, keyMode)
		if p.Snapshot().Changed() != s.Changed() {
			continue // GetCertificate may have given a pair that is newer than the CAs of s.
		}
		if len(files) > 0 {
			err = volume.Write(dir, files)
			written = written || err == nil
		}
		switch {
		case err != nil && !written:
			return fmt.Errorf("file: mirror to %s: %w", dir, err)
		case err != nil && !failing:
			log.Error(err, "Could not bring the mirrored certificates up to date")
		case err == nil && failing:
			log.Info("The mirrored certificates are up to date again")
		}
		failing = err != nil
		follower.Wait(ctx, s.Changed(), mirrorCheck)
	}
	return nil
}

// mirrorFiles returns nothing while there is nothing to serve.
func mirrorFiles(p provider.CertificateProvider, s *provider.Snapshot, keyMode fs.FileMode) ([]volume.File, error) {
	var files []volume.File
	if len(s.CAs) > 0 {
		files = append(files, volume.File{Name: "ca.crt", Data: pemread.EncodeCertificates(s.CAs...), Mode: 0o644})
	}
	if s.CAOnly {
		return files, nil
	}
	if len(s.Certificates) == 0 {
		return nil, nil
	}

	cert, err := p.GetCertificate(nil)
	if err != nil || cert == nil {
		// A provider of the program's own may refuse a hello with no name.
		cert = s.Certificates[0].TLS
	}
	cert = forServers(cert, s)
	signer, _ := cert.PrivateKey.(crypto.Signer)
	key, err := pemread.EncodeKey(signer)
	if err != nil {
		return nil, err
	}
	chain := make([]*x509.Certificate, len(cert.Certificate))
	for i, der := range cert.Certificate {
		chain[i] = &x509.Certificate{Raw: der}
	}
	return append(files,
		volume.File{Name: "tls.key", Data: key, Mode: keyMode},
		volume.File{Name: "tls.crt", Data: pemread.EncodeCertificates(chain...), Mode: 0o644}), nil
}

// forServers returns cert, unless that is a renewal which servers cannot use.
// Then it returns the certificate that stays in service for them, if there is one.
func forServers(cert *tls.Certificate, s *provider.Snapshot) *tls.Certificate {
	if cert.Leaf == nil || selector.UsagesOf(cert.Leaf).Has(selector.ServerAuth) {
		return cert
	}
	for _, other := range s.Certificates {
		if other.Replaced && selector.UsagesOf(other.TLS.Leaf).Has(selector.ServerAuth) {
			return other.TLS
		}
	}
	return cert
}
