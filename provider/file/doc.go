// Package file provides certificates from files, and serves each change within
// moments.
//
//	certs, err := file.New(file.Options{Pairs: []file.Pair{{Cert: "/tls/tls.crt", Key: "/tls/tls.key"}}})
//
// It uses fsnotify, with a poll behind it for file systems that send no events.
// If new files do not load, the last good certificate stays in service.
//
// # What is noticed
//
// On Linux an event announces any change to what the paths resolve to, because
// every directory and file on the way is watched. That includes:
//
//   - files that are rewritten in place, renamed over, or written through a hard
//     link or a bind mount;
//   - the kubelet's swap of ..data, where all files are read from one generation;
//   - links that are retargeted at any depth, as certbot does;
//   - a file or any directory above it that is moved or deleted, and later created;
//   - a change of only an intermediate certificate, or of permissions.
//
// Only the pairs that a change concerns are read again. The same content causes
// no log line and no new snapshot. A provider takes one inotify instance, and one
// watch for each file and each directory above it.
//
// Some changes send no event, and wait for the poll: a mount or unmount, a write
// through mmap or from another host, and a path through /proc. On macOS and
// Windows, so do a renamed ancestor and a write through a hard link. Require
// fsnotify v1.10.0 or later on those two, which fixes faults in its back ends.
//
// A subPath mount never changes at all, because the kubelet binds the file as it
// was when the container started. Mount the whole volume.
//
// # When something fails
//
// Every failure reaches the snapshot, OnError, the log and the metrics. None of
// them ends Start.
//
//   - A file that is missing, unreadable, damaged, too large or not a regular file
//     is a LoadErr. It is read again on the next change, and with back-off.
//   - If the kernel drops events ([provider.ErrOverflow]), or fsnotify closes a
//     channel ([provider.ErrWatchClosed]), the watch is rebuilt and the files are read.
//   - If no inotify instance or watch is left, or the files' directory cannot be
//     listed, WatchErr says so. The poll then does the work, and the watch is
//     tried again at least every 2 seconds.
package file
