package provider

import (
	"context"
	"crypto/tls"
	"slices"
	"sync"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/internal/logging"
	"github.com/livecert/livecert/internal/serial"
)

// A reporter tells the log and the OnError hook how two snapshots differ.
type reporter struct {
	onError func(error)
	hook    serial.Queue

	mu  sync.Mutex
	log logr.Logger
	// The causes logged since the last recovery.
	loadCauses, watchCauses causes
}

func newReporter(log logr.Logger, onError func(error)) *reporter {
	return &reporter{log: log, onError: onError}
}

func (r *reporter) adoptLogger(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.log.IsZero() {
		r.log = logr.FromContextOrDiscard(ctx)
	}
}

func (r *reporter) logger() logr.Logger {
	r.mu.Lock()
	defer r.mu.Unlock()
	return logging.Default(r.log)
}

func (r *reporter) read(before, after *Snapshot) {
	log := r.logger()
	if before.Counts.Reloads != after.Counts.Reloads {
		logChanges(log, before, after)
	}
	for _, warning := range after.Warnings {
		if !slices.Contains(before.Warnings, warning) {
			log.Info("Loaded with a warning", "warning", warning)
		}
	}
	switch {
	case r.isNews(&r.loadCauses, after.LoadErr):
		log.Error(after.LoadErr, "Could not bring certificates up to date", "stillInService", len(after.Certificates))
	case after.LoadErr == nil && before.LoadErr != nil:
		log.Info("Certificates are up to date again")
	}
}

func (r *reporter) watch(before, after *Snapshot) {
	switch {
	case r.isNews(&r.watchCauses, after.WatchErr):
		r.logger().Error(after.WatchErr, "Certificate changes may be noticed late")
	case after.WatchErr == nil && before.WatchErr != nil:
		r.logger().Info("Watching for certificate changes again")
	}
}

// isNews hands err to the hook, and says whether it still has to be logged.
func (r *reporter) isNews(logged *causes, err error) bool {
	if err != nil && r.onError != nil {
		r.hook.Add(func() { r.onError(err) })
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return logged.add(err)
}

// causes remembers the most recent distinct errors, until a nil one.
type causes []string

func (c *causes) add(err error) (isNew bool) {
	if err == nil {
		*c = nil
		return false
	}
	if slices.Contains(*c, err.Error()) {
		return false
	}
	*c = append((*c)[max(0, len(*c)-maxListed):], err.Error())
	return true
}

func logChanges(log logr.Logger, before, after *Snapshot) {
	known := make(map[*tls.Certificate]bool, len(before.Certificates))
	for _, cert := range before.Certificates {
		known[cert.TLS] = true
	}
	fresh := 0
	for _, cert := range after.Certificates {
		if known[cert.TLS] {
			continue
		}
		if fresh++; fresh <= maxListed {
			leaf := cert.TLS.Leaf
			log.Info("Updated current TLS certificate", "source", cert.Source, "serial", leaf.SerialNumber.Text(16), "notAfter", leaf.NotAfter)
		}
	}
	if removed := len(before.Certificates) > len(after.Certificates); removed || fresh > maxListed {
		log.Info("Updated the set of TLS certificates", "updated", fresh, "inService", len(after.Certificates))
	}
	if !slices.Equal(before.CAs, after.CAs) {
		log.Info("Updated CA certificates", "count", len(after.CAs))
	}
}
