package provider

import "context"

// A Source says what is there and when to look again. [New] turns it into a
// [CertificateProvider] and does the rest: parsing, comparing, retrying,
// reporting, and keeping the last good certificates.
type Source interface {
	// Load returns what is there now. Calls never overlap. An error fails the
	// whole read; to fail one part and keep the others current, set [Blob.Err].
	// A call that takes a minute is reported, and after ten its context ends.
	Load(ctx context.Context) (Content, error)

	// Watch reports to n until ctx ends. It must call n.Watching or n.Failed as
	// soon as it knows which applies, because the first read waits for that.
	// If it returns early, that is reported as [ErrWatchClosed] and it is
	// called again, with back-off.
	Watch(ctx context.Context, n Notifier) error
}

// A Notifier takes a [Source]'s news about its watch. Every method asks for a
// read. They are safe for concurrent use and do not wait for that read.
type Notifier interface {
	// Watching says that no change will be missed from now on. It clears
	// Snapshot.WatchErr.
	Watching()
	// Changed says that the content may be different.
	Changed()
	// Failed says why changes may be noticed late. The error stays in
	// Snapshot.WatchErr until the next call to Watching.
	Failed(err error)
}

// Content is everything that a [Source] holds at one moment. A pair or CA
// bundle that it no longer lists leaves service, but content that lists
// nothing at all, or no pair where it had some, is a failed read.
// In the second case its CAs still take effect.
type Content struct {
	// Pairs are the certificates, most preferred first.
	Pairs []Pair
	// CAs are bundles of CA certificates, published together in Snapshot.CAs.
	// The revocation lists (CRLs) among them are enforced.
	CAs []Blob

	// Problem becomes part of Snapshot.LoadErr without failing the read. Like
	// the fields below, it is mainly for sources that manage certificates.
	Problem error
	// Warnings are added to Snapshot.Warnings, with [ReasonSourceWarning].
	Warnings []string
	// Conditions are for problems and warnings that have a more exact [Reason].
	// Their Since is filled in.
	Conditions []Condition
	// NotReady fails the readiness check although the pairs are served.
	NotReady error
	// Rotation is published in Snapshot.Rotations. A source that sets it renews
	// by its own schedule: its certificates are never called overdue, nor held
	// back for being early.
	Rotation *Rotation
	// Verdicts are published in Snapshot.Verdicts.
	Verdicts []Verdict
}

// A Pair is a certificate chain and its private key. Both may be the same blob.
type Pair struct {
	// Cert is the chain, in any order.
	Cert Blob
	// Key is the private key of its leaf.
	Key Blob
}

// A Blob is the unparsed content of a file, a Secret key or the like.
type Blob struct {
	// Name appears in errors, logs and metrics, and identifies the blob from
	// one read to the next, so it must not change with the content. If it is
	// empty, the blob is named by its position.
	Name string
	// Data is PEM or DER. The source must not modify it afterwards.
	Data []byte
	// Err says why there is no Data, and should name the blob. The last good
	// content of the same Name stays in service.
	Err error

	// Files takes the place of Data for a directory of CA bundles. One that has
	// never held a CA or a CRL, such as a README, is only a warning.
	Files []Blob
	// CRLs are revocation lists that are kept beside a CA bundle, and not in it.
	CRLs []Blob
}
