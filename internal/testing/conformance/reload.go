package conformance

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

func servesRenewals(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	f := running(t, h, ca.Leaf(host))
	for range 3 {
		before := f.provider.Snapshot()
		cert := ca.Leaf(host)
		f.renew(0, cert)
		f.requireServes(host, cert, ca)

		after := f.provider.Snapshot()
		assert.Len(t, after.Certificates, 1)
		assert.Greater(t, after.Counts.Reloads, before.Counts.Reloads)
		assert.False(t, after.ChangedAt.Before(before.ChangedAt))
		assert.False(t, cert.X509.Equal(before.Certificates[0].TLS.Leaf), "an old snapshot was modified")
	}
}

func watchesBeforeReading(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	f := store(t, h, ca.Leaf(host))
	second := ca.Leaf(host)
	var changed atomic.Bool
	f.open(func() {
		if changed.CompareAndSwap(false, true) {
			assert.NoError(t, f.Write(0, pairOf(second)))
		}
	})
	Start(t, f.provider)
	AwaitInService(t, f.provider, second)
	f.requireServes(host, second, ca)
}

func endsOnLastOfBurst(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	f := running(t, h, ca.Leaf(host))
	for range 20 {
		f.write(0, ca.Leaf(host))
	}
	last := ca.Leaf(host)
	f.renew(0, last)
	f.awaitHealth()
	f.requireServes(host, last, ca)
}

func keepsLastGood(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	other := pairOf(ca.Leaf(host))
	for _, fault := range []struct {
		name string
		// pair is nil for a deletion.
		pair *Pair
	}{
		{"garbage", &Pair{Cert: []byte("not a certificate"), Key: other.Key}},
		{"empty", &Pair{}},
		{"cut off", &Pair{Cert: other.Cert[:len(other.Cert)/2], Key: other.Key}},
		{"wrong key", &Pair{Cert: ca.Leaf(host).CertPEM(), Key: other.Key}},
		{"swapped", &Pair{Cert: other.Key, Key: other.Cert}},
		{"deleted", nil},
	} {
		t.Run(fault.name, func(t *testing.T) {
			good := ca.Leaf(host)
			f := running(t, h, good)
			before := f.awaitHealth()
			if fault.pair == nil {
				require.NoError(t, f.Delete(0))
			} else {
				require.NoError(t, f.Write(0, *fault.pair))
			}

			broken := f.awaitLoadErr()
			assert.Greater(t, broken.Counts.LoadErrors, before.Counts.LoadErrors)
			assert.Equal(t, before.Counts.Reloads, broken.Counts.Reloads)
			f.requireServes(host, good, ca)
			require.NoError(t, f.provider.Ready(nil), "a bad update must not fail readiness")
			if f.hooked {
				require.Eventually(t, func() bool { return len(f.reports.Errors()) > 0 }, patience, tick, "the hook")
				require.Eventually(t, func() bool { return len(f.reports.Lines(`"error"=`)) > 0 }, patience, tick, "the log")
			}

			next := ca.Leaf(host)
			f.renew(0, next)
			f.awaitHealth()
			f.requireServes(host, next, ca)
			for _, key := range [][]byte{other.Key, good.KeyPEM(), next.KeyPEM()} {
				f.reports.AssertNoKey(t, key, broken.LoadErr)
			}
		})
	}
}

func ignoresSameContent(t *testing.T, h Harness) {
	cert := testcerts.NewCA("root").Leaf(host)
	f := running(t, h, cert)
	before := f.awaitHealth()

	// The error coming and going shows that the same content was read again.
	require.NoError(t, f.Write(0, Pair{Cert: []byte("not a certificate"), Key: cert.KeyPEM()}))
	f.awaitLoadErr()
	f.write(0, cert)
	after := f.awaitHealth()

	assert.Equal(t, before.Counts.Reloads, after.Counts.Reloads)
	assert.Equal(t, before.ChangedAt, after.ChangedAt)
	assert.Same(t, before.Certificates[0].TLS, after.Certificates[0].TLS)
}

func isolatesBrokenPair(t *testing.T, h Harness) {
	ca := testcerts.NewCA("root")
	kept := ca.Leaf("kept.test")
	f := running(t, h, kept, ca.Leaf(host))
	require.NoError(t, f.Write(0, Pair{Cert: []byte("not a certificate"), Key: kept.KeyPEM()}))
	f.awaitLoadErr()

	renewed := ca.Leaf(host)
	f.renew(1, renewed)
	f.requireServes(host, renewed, ca)
	f.requireServes("kept.test", kept, ca)
	f.awaitLoadErr()
}

func surfacesOverflow(t *testing.T, h Harness) {
	surfaces(t, h, provider.ErrOverflow,
		func(s Subject) func(func()) { return s.Overflow },
		func(c provider.Counts) uint64 { return c.Overflows })
}

func surfacesClosedWatch(t *testing.T, h Harness) {
	surfaces(t, h, provider.ErrWatchClosed,
		func(s Subject) func(func()) { return s.CloseWatch },
		func(c provider.Counts) uint64 { return c.WatchCloses })
}

func surfaces(t *testing.T, h Harness, want error, fault func(Subject) func(func()), count func(provider.Counts) uint64) {
	ca := testcerts.NewCA("root")
	f := running(t, h, ca.Leaf(host))
	require.NotNil(t, fault(f.Subject), "set Overflow and CloseWatch, or say why not in NoWatch")
	for range 2 {
		// A renewal shows that the watch works, at first and after the fault.
		f.renew(0, ca.Leaf(host))
		before := f.awaitHealth()
		unseen := ca.Leaf(host)
		fault(f.Subject)(func() { f.write(0, unseen) })

		failed := Await(t, f.provider, want.Error(), func(s *provider.Snapshot) bool { return count(s.Counts) > count(before.Counts) })
		// Another watch error may have followed it already.
		if watchErrors(failed) == watchErrors(before)+1 {
			require.ErrorIs(t, failed.LastWatchErr, want)
		}
		AwaitInService(t, f.provider, unseen)
		f.requireServes(host, unseen, ca)
		require.Error(t, f.awaitHealth().LastWatchErr, "a passing error stays visible")
	}
	f.renew(0, ca.Leaf(host))
	if f.hooked {
		require.Eventually(t, func() bool { return f.reports.HookGot(want) }, patience, tick, "the hook")
		require.Eventually(t, func() bool { return len(f.reports.Lines(want.Error())) > 0 }, patience, tick, "the log")
	}
}

func watchErrors(s *provider.Snapshot) uint64 {
	return s.Counts.Overflows + s.Counts.WatchCloses + s.Counts.OtherWatchErrors
}
