// Package engine lets the other packages of this module build on the engine in
// package provider, which keeps it unexported. They can make conditions, and wrap a
// provider in a decision of their own.
package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/livecert/livecert/internal/engine/selector"
	"github.com/livecert/livecert/internal/engine/serving"
	"github.com/livecert/livecert/provider"
)

// A Step decides what is in service at now. It also returns when it must be
// asked again although nothing has changed, or zero. Calls do not overlap.
type Step func(source *serving.Set, now time.Time) (result Result, recheck time.Time)

// A Result is what a [Step] has decided. It is not modified afterwards.
type Result struct {
	serving.Set
	// Conditions and Verdicts are the step's own. The engine adds the source's.
	Conditions []provider.Condition
	Verdicts   []provider.Verdict
}

// Config describes a provider that wraps another.
type Config struct {
	// Source is the provider that is wrapped. The engine starts and follows it.
	Source provider.CertificateProvider
	Step   Step
	// Run is what Start does besides running the source. It must return when
	// ctx ends, but may leave goroutines in running.
	Run func(ctx context.Context, running *sync.WaitGroup)

	// Logger and OnError are as in [provider.Options].
	Logger  logr.Logger
	OnError func(error)
}

// An Engine runs a [Step], and serves its result.
type Engine struct {
	// CertificateProvider is what users get. Their handshakes are a call shorter
	// than through the Engine.
	provider.CertificateProvider
	notifier provider.Notifier
}

// wrapFunc is the type of [serving.Wrap].
type wrapFunc = func(
	provider.CertificateProvider,
	provider.Options,
	func(serving.Set, time.Time) (serving.Set, []provider.Condition, []provider.Verdict, time.Time),
	func(context.Context, *sync.WaitGroup),
) (provider.CertificateProvider, provider.Notifier)

// New takes the first step, and returns an engine that has not been started.
func New(config Config) *Engine {
	wrap := serving.Wrap.(wrapFunc)
	opts := provider.Options{Logger: config.Logger, OnError: config.OnError}
	p, notifier := wrap(config.Source, opts, config.Step.decide, config.Run)
	return &Engine{CertificateProvider: p, notifier: notifier}
}

// decide shows the step only the source's newest certificates. A step judges what
// servers send, and remembers their predecessors itself. A certificate that is
// kept for clients is passed on unjudged, or its CA would seem to be still needed.
func (step Step) decide(source serving.Set, now time.Time) (serving.Set, []provider.Condition, []provider.Verdict, time.Time) {
	var newest, forClients []serving.Cert
	for _, cert := range source.Certs {
		switch {
		case !cert.Replaced():
			newest = append(newest, cert)
		case cert.KeptFor.Has(selector.ClientAuth):
			cert.KeptFor = selector.ClientAuth
			forClients = append(forClients, cert)
		}
	}
	source.Certs = newest
	next, recheck := step(&source, now)
	next.Certs = slices.Concat(next.Certs, forClients)
	return next.Set, next.Conditions, next.Verdicts, recheck
}

// Refresh takes a step, and publishes the result if it has changed.
func (e *Engine) Refresh() { e.notifier.Changed() }

// Watched sets why changes may be noticed late, or with nil that they will not be.
func (e *Engine) Watched(err error) { e.notifier.Failed(err) }
