// Package certwatcher is a drop-in replacement for controller-runtime's
// pkg/certwatcher. Changing the import path is the whole migration:
//
//	import "github.com/livecert/livecert/certwatcher"
//
// It serves a renewed certificate within moments however the files are
// replaced, keeps the last good one when they are broken, and reports every
// failure. For more options, use the package provider/file that it is built on.
//
// The rest of this page lists where it differs from controller-runtime's watcher.
//
// # Watching
//
//   - It watches every directory and link that the paths resolve through, from New
//     on. A change before Start, a retargeted link or a moved directory needs no poll.
//   - Lost events and a closed watch are reported, and the files are read again.
//   - If no inotify instance or watch is left, or the files are missing at Start, it
//     reports that and goes on. Upstream fails.
//   - The poll reads if Stat shows a change, and on every second tick.
//   - New fixes relative paths, so they do not follow the working directory.
//
// # What is served
//
//   - It takes more forms than [crypto/tls.X509KeyPair], and sorts a chain that is
//     out of order. It refuses a FIFO, a device, a huge file, and a chain with a cut
//     or damaged block.
//   - A change to an intermediate alone is served, with a callback. The same pair in
//     another encoding is no change.
//   - A renewal that cannot work is reported, and held back while its predecessor
//     can: one that is expired, not valid yet, unusable in a handshake, or without
//     the intermediate that its predecessor came with. Package provider has the rules.
//   - A renewal that is only for clients goes to the callback and to a nil hello at
//     once. A server's handshakes get its predecessor until that expires.
//
// # Methods
//
//   - A second Start is always an error, and Watch only blocks until Start has
//     returned. A watcher that is never started is released by the garbage collector.
//   - WithWatchInterval works at any time, and does not panic for zero or less.
//   - ReadCertificate waits for any other read, so that an old one cannot land last.
//   - The first callback runs under no lock, so it may use the watcher. Later ones run
//     one at a time and in order; beyond a backlog of 1,024 the oldest are dropped.
//     RegisterCallback(nil) removes the callback.
//   - The embedded RWMutex is never taken, so holding it holds nothing back.
//
// # Reports
//
//   - A failed read is retried with back-off. It is logged if it lasts 250 ms, once
//     for each reason and file. Errors name the file and the cause, and
//     [os.IsNotExist] still works on them.
//   - Each change is logged with upstream's logger and message, and with the source,
//     names, issuer and expiry. An overdue renewal is a warning.
//   - certwatcher_read_certificate_total counts half as many reads at rest.
//     certwatcher_read_certificate_errors_total leaves out failures that pass within
//     250 ms, and includes the retries.
//   - The livecert_ metrics are exported from New until Start returns, with the
//     certificate's path as their provider label.
package certwatcher
