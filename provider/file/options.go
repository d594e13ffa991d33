package file

import (
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"
)

// A Pair is the files of one certificate. Each may be PEM or DER, of up to 1 MiB.
type Pair struct {
	// Cert is the path of the certificate, with its intermediates in any order.
	Cert string
	// Key is the path of its unencrypted private key. Leave it empty if Cert holds both.
	Key string
}

// Options configures [New]. Set Pairs, CA or both. Relative paths are resolved
// against the working directory at the time of New.
type Options struct {
	// Pairs are the certificates to serve, most preferred first.
	Pairs []Pair

	// CA is the path of a CA bundle of up to 8 MiB, to publish in the snapshot.
	// The revocation lists (CRLs) in it are enforced. If its name is ca.crt, as in
	// a mounted Secret, so are those in a ca.crl beside it. An empty ca.crl counts
	// as a damaged one.
	//
	// CA may also be a directory, of up to 4,096 entries and 64 MiB. Every
	// certificate in every file there is trusted, whatever the file's name, so for
	// the volume of a TLS Secret name its ca.crt instead. In a directory:
	//
	//   - Subdirectories are ignored, as are names that start with "." or end in "~".
	//   - A file that never held a certificate or a CRL is a warning, unless it is
	//     named like a CRL (*.crl, *.r0, crl.pem). So is a link that leads nowhere.
	//   - A file that held some and is now damaged is an error, and what it held
	//     stays. The other files are still followed.
	//   - What a deleted file held goes after WriteGrace, unless no CA would be left.
	CA string

	// AllowMissing lets New succeed although files are missing or do not load
	// yet. The provider is not ready until it has something to serve.
	//
	// Even without it, a bad CRL does not fail New while some CA is still trusted.
	// The snapshot's LoadErr then names the CRL, and the CAs that it withholds.
	AllowMissing bool

	// PollInterval is how often the files are checked without an event. Zero
	// means 10 seconds, and a negative value switches the poll off.
	PollInterval time.Duration

	// WriteGrace is how long a writer may take to finish. Zero means 250 ms, and
	// a negative value none.
	//
	// A file that is cut between two PEM blocks looks complete. So if files fail to
	// load, a chain has got shorter, or a CA or a CA's CRL has gone, the provider
	// changes nothing until that has lasted this long. A writer that may pause for
	// longer should write a new file and rename it. New and Reload do not wait.
	WriteGrace time.Duration

	// Logger gets each change, and each condition when it appears and when it
	// clears. If it is unset, the logger in Start's context is used, or else slog's default.
	Logger logr.Logger
	// OnError, if set, gets every load and watch error, in order. It cannot delay a reload.
	OnError func(error)
	// OnRead, if set, runs after every read, with the error of that read. The next
	// read waits for it, so it must be quick and must not call Reload.
	OnRead func(error)
	// Clock decides what is in date, and times the poll and the retries. Nil means real time.
	Clock clock.Clock
}
