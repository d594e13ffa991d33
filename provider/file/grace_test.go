package file_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func leafAlone(cert *testcerts.Cert) *testcerts.Cert {
	return &testcerts.Cert{X509: cert.X509, Key: cert.Key, Chain: cert.Chain[:1]}
}

func TestPauseBetweenBlocksIsNotServedWithinTheGrace(t *testing.T) {
	first, next := newLeaf(), newLeaf()
	pair := writePair(t, t.TempDir(), first)
	r := running(t, only(pair))
	before := r.Snapshot()

	write(t, pair.Key, next.KeyPEM())
	r.awaitRead(func() { write(t, pair.Cert, leafAlone(next).CertPEM()) })
	r.settle()
	r.clock.Step(grace - time.Nanosecond)
	r.awaitRead(func() { require.NoError(t, os.Chmod(pair.Cert, 0o640)) })
	assert.Same(t, before, r.Snapshot())

	write(t, pair.Cert, next.CertPEM())
	r.awaitServed(next)
	assert.Equal(t, before.Counts.Reloads+1, r.Snapshot().Counts.Reloads)
	assert.Empty(t, r.reports.Errors())
}

func TestWaitingForTheCertificateDoesNotUseUpItsGrace(t *testing.T) {
	first, next := newLeaf(), newLeaf()
	pair := writePair(t, t.TempDir(), first)
	r := running(t, only(pair))

	r.awaitRead(func() { renameOver(t, pair.Key, next.KeyPEM()) })
	r.settle()
	r.clock.Step(grace - time.Millisecond)
	r.awaitRead(func() { renameOver(t, pair.Cert, leafAlone(next).CertPEM()) })
	r.settle()
	r.clock.Step(2 * time.Millisecond)
	r.awaitRead(func() { require.NoError(t, os.Chmod(pair.Cert, 0o640)) })
	r.settle()
	assert.True(t, serves(r.Snapshot(), first), "a chain that had been short for 2 ms was served")
}

func TestShorterChainIsServedAfterTheGrace(t *testing.T) {
	dir := t.TempDir()
	r := running(t, only(writePair(t, dir, newLeaf())))
	shorter := testcerts.NewCA("root").Leaf()
	writePair(t, dir, shorter)
	r.stepUntil("the shorter chain", func(s *provider.Snapshot) bool { return serves(s, shorter) })
}

func TestNegativeGraceBelievesAtOnce(t *testing.T) {
	dir := t.TempDir()
	opts := only(writePair(t, dir, newLeaf()))
	opts.WriteGrace = off
	r := running(t, opts)
	shorter := testcerts.NewCA("root").Leaf()
	writePair(t, dir, shorter)
	r.awaitServed(shorter)
}

func TestPauseInsideABlockIsNeverServed(t *testing.T) {
	first, next := newLeaf(), newLeaf()
	pair := writePair(t, t.TempDir(), first)
	r := running(t, only(pair))

	chain := next.CertPEM()
	write(t, pair.Cert, chain[:len(chain)-100])
	write(t, pair.Key, next.KeyPEM())
	r.stepUntil("the error", loadFailed)
	require.ErrorContains(t, r.Reload(t.Context()), pair.Cert)
	assert.True(t, serves(r.Snapshot(), first))

	write(t, pair.Cert, chain)
	r.awaitServed(next)
}
