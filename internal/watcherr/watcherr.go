// Package watcherr holds the watch errors that package provider exports, so
// that the packages below it can wrap them too.
package watcherr

import "errors"

var (
	// ErrOverflow means that a watch lost events.
	ErrOverflow = errors.New("watch lost events")
	// ErrWatchClosed means that a watch ended unexpectedly.
	ErrWatchClosed = errors.New("watch closed unexpectedly")
)
