package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/livecert/livecert/certwatcher"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/hook"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

const (
	renewals = 6
	// corruptAfter is the renewal that the broken update follows.
	corruptAfter = 3
	clients      = 2
	patience     = time.Minute
)

type settings struct {
	// pace is the time between changes, so that a person can follow them.
	pace time.Duration
	// issuer signs the renewals. Nil means the CA that the clients trust.
	issuer *testcerts.Cert
}

type demo struct {
	settings
	volume  *testfs.Volume
	watcher *certwatcher.CertWatcher
	server  *hook.Server
	roots   *x509.CertPool

	printing sync.Mutex
	out      io.Writer
	began    time.Time

	served, reviews, failures atomic.Int64
}

func play(ctx context.Context, out io.Writer, s settings) (err error) {
	dir, err := os.MkdirTemp("", "livecert-demo")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	ca := testcerts.NewCA("demo CA")
	s.issuer = cmp.Or(s.issuer, ca)
	d := &demo{settings: s, volume: testfs.NewVolume(dir), roots: testcerts.Pool(ca), out: out, began: time.Now()}
	first := ca.Leaf()
	if err := d.volume.Write(testfs.PairFiles(first)); err != nil {
		return err
	}

	d.watcher, err = certwatcher.New(d.volume.Path(testfs.CertName), d.volume.Path(testfs.KeyName))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	watched := make(chan error, 1)
	go func() { watched <- d.watcher.Start(ctx) }()
	defer func() {
		cancel()
		err = errors.Join(err, <-watched)
	}()

	d.server, err = hook.Start(ctx, func(c *tls.Config) { c.GetCertificate = d.watcher.GetCertificate })
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.server.Stop()) }()
	d.say("webhook at %s serves certificate %s", d.server.URL, name(first.X509))

	stopClients := d.startClients(ctx)
	err = d.changeFiles(ctx)
	stopClients()
	d.say("%d of %d renewals served; %d admission reviews, each on a new verified connection; %d failed",
		d.served.Load(), renewals, d.reviews.Load(), d.failures.Load())
	if failed := d.failures.Load(); failed > 0 {
		err = errors.Join(fmt.Errorf("%d admission reviews failed", failed), err)
	}
	return err
}

func (d *demo) startClients(ctx context.Context) (stop func()) {
	// Reviews in flight are left to finish, or stopping would count as failure.
	var stopping atomic.Bool
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			for !stopping.Load() && sleep(ctx, 5*time.Millisecond) == nil {
				_, _ = d.review(ctx)
			}
		})
	}
	return func() {
		stopping.Store(true)
		running.Wait()
	}
}

func (d *demo) review(ctx context.Context) (*x509.Certificate, error) {
	cert, err := d.server.Review(ctx, d.roots)
	d.reviews.Add(1)
	if err == nil {
		return cert, nil
	}
	failures := d.failures.Add(1)
	if failures == 1 {
		d.say("an admission review failed: %v", err)
	}
	return nil, err
}

func (d *demo) changeFiles(ctx context.Context) error {
	for n := 1; n <= renewals; n++ {
		if err := d.renew(ctx); err != nil {
			return fmt.Errorf("renewal %d: %w", n, err)
		}
		if n == corruptAfter {
			if err := d.corrupt(ctx); err != nil {
				return fmt.Errorf("corrupt update: %w", err)
			}
		}
	}
	return nil
}

func (d *demo) renew(ctx context.Context) error {
	cert := d.issuer.Leaf()
	if err := sleep(ctx, d.pace); err != nil {
		return err
	}
	began := time.Now()
	if err := d.volume.Write(testfs.PairFiles(cert)); err != nil {
		return err
	}
	if _, err := d.reviewUntil(ctx, cert.X509.Equal); err != nil {
		return err
	}
	d.served.Add(1)
	d.say("volume updated: a review was answered with certificate %s after %s", name(cert.X509), time.Since(began).Round(100*time.Microsecond))
	return nil
}

func (d *demo) corrupt(ctx context.Context) error {
	if err := sleep(ctx, d.pace); err != nil {
		return err
	}
	files := testfs.PairFiles(d.issuer.Leaf())
	files[testfs.CertName] = files[testfs.CertName][:200]
	if err := d.volume.Write(files); err != nil {
		return err
	}
	d.say("volume corrupted: %s is cut off", testfs.CertName)
	cert, err := d.reviewUntil(ctx, func(*x509.Certificate) bool { return d.watcher.Snapshot().LoadErr != nil })
	if err != nil {
		return err
	}
	d.say("  the watcher reports: %v", d.watcher.Snapshot().LoadErr)
	d.say("  reviews are still answered with certificate %s", name(cert))
	return nil
}

func (d *demo) reviewUntil(ctx context.Context, done func(*x509.Certificate) bool) (*x509.Certificate, error) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if cert, err := d.review(ctx); err != nil || done(cert) {
			return cert, err
		}
	}
	return nil, fmt.Errorf("not noticed within %s", patience)
}

func (d *demo) say(format string, args ...any) {
	d.printing.Lock()
	defer d.printing.Unlock()
	_, _ = fmt.Fprintf(d.out, "%5.2fs  %s\n", time.Since(d.began).Seconds(), fmt.Sprintf(format, args...))
}

func name(cert *x509.Certificate) string { return fmt.Sprintf("%.4x", cert.SerialNumber.Bytes()) }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
