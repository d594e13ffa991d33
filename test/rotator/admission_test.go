package rotator_test

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

func TestRepeatedRotations(t *testing.T) {
	s := parallelScene(t)
	s.startReady(3)
	s.admit()
	for range 3 {
		s.rotate()
		require.Len(t, s.bundle(), 1)
	}
	s.requireNoFailure(4)
}

// The control: the other tests' zero means something only if this one fails calls.
func TestReplicaBeyondOverlapFailsAdmissions(t *testing.T) {
	s := parallelScene(t, quickly)
	cutOff := s.startReady(3)
	s.admit()
	cutOff.proxy.Refuse()
	old := s.request(rotator.RotateAnnotation)

	await(t, "the old CA to be pruned", func() bool { return !holds(s.bundle(), old) })
	await(t, "a failed admission", func() bool {
		_, failures := s.loads["admissions"].Tally()
		return slices.ContainsFunc(failures, func(err error) bool { return strings.Contains(err.Error(), "unknown authority") })
	})
}

func TestRenewalAndRotationByAge(t *testing.T) {
	const caLifetime, leafLifetime = 33 * time.Second, 24 * time.Second
	s := parallelScene(t, func(o *rotator.Options) { o.CALifetime, o.LeafLifetime = caLifetime, leafLifetime })
	r := s.startReady(3)
	ca, first := s.signer(), leaf(r)
	s.admit()

	await(t, "a renewal", func() bool { return !leaf(r).Equal(first) })
	assert.LessOrEqual(t, time.Until(first.NotAfter), leafLifetime/3, "renewed too early")
	if renewed := leaf(r); renewed.CheckSignatureFrom(ca) == nil {
		assert.Equal(t, ca.NotAfter, renewed.NotAfter, "a leaf ends with its CA")
	}
	await(t, "a new CA", func() bool { return len(r.Snapshot().CAs) > 1 || !holds(r.Snapshot().CAs, ca) })
	assert.LessOrEqual(t, time.Until(ca.NotAfter), caLifetime/3, "staged too early")
	s.awaitReplaced(ca)
	s.requireNoFailure(2)
}

func TestEmergencyRotation(t *testing.T) {
	// With an hour of Overlap, only an emergency can end within the test.
	s := parallelScene(t, func(o *rotator.Options) { o.Settle, o.Overlap = overlap, time.Hour })
	r := s.startReady(3)
	s.admit()
	var alarmed atomic.Bool
	s.holdSecretWrites(func(context.Context) bool { return !alarmed.Load() && status(r).Phase == provider.PhaseStaged })
	old := s.request(rotator.RotateAnnotation)
	s.awaitPhase(provider.PhaseStaged)
	stolen := s.secret()

	s.request(rotator.RotateEmergencyAnnotation)
	alarmed.Store(true)
	await(t, "promotion", func() bool { return leaf(r).CheckSignatureFrom(old) != nil })
	assert.Len(t, r.Snapshot().Certificates[0].TLS.Certificate, 1, "the stolen CA vouches for nothing")
	s.awaitReplaced(old)

	for _, ca := range parse(stolen.Data["ca.crt"]) {
		assert.False(t, holds(s.bundle(), ca))
	}
	for _, value := range s.secret().Data {
		assert.False(t, slices.ContainsFunc([]string{"tls.key", "ca.key", "next-ca.key"}, func(key string) bool {
			return slices.Equal(stolen.Data[key], value)
		}), "a stolen key is still there")
	}
	s.requireNoFailure(2)
}

func TestEveryReplicaReplacedInEachPhase(t *testing.T) {
	s := parallelScene(t)
	s.startReady(3)
	s.admit()
	var frozen atomic.Value
	frozen.Store(provider.PhaseSteady)
	s.freezeIn(func() provider.Phase { return frozen.Load().(provider.Phase) })
	old := s.request(rotator.RotateAnnotation)

	for _, phase := range []provider.Phase{provider.PhaseSteady, provider.PhaseStaged, provider.PhasePromoted} {
		frozen.Store(phase)
		s.awaitPhase(phase)
		for _, r := range s.running() {
			s.startReady(1)
			r.stop()
		}
		s.awaitCalls()
		require.Equal(t, phase, phaseOf(s.secret()))
	}
	frozen.Store(provider.Phase(""))
	s.awaitReplaced(old)
	s.requireNoFailure(2)
}

// Whichever replica takes a step never hears the answer, nor makes another
// request. Its calls in flight are let finish: no certificate could save those.
func TestReplicaKilledAsItTakesEachStep(t *testing.T) {
	s := parallelScene(t)
	var armed atomic.Bool
	var steps atomic.Int32
	killed := make(chan int, 16)
	start := func() {
		index := len(s.replicas)
		var dead atomic.Bool
		s.wrap = func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				if dead.Load() {
					return nil, errors.New("killed")
				}
				isStep := r.Method == http.MethodPut
				response, err := next.RoundTrip(r)
				if err == nil && armed.Load() && isStep && response.StatusCode == http.StatusOK {
					dead.Store(true)
					steps.Add(1)
					killed <- index
					return nil, errors.Join(errors.New("killed"), response.Body.Close())
				}
				return response, err
			})
		}
		s.startReady(1)
	}
	// A replica could otherwise be killed before it was ever ready.
	var starting atomic.Bool
	s.holdSecretWrites(func(context.Context) bool { return starting.Load() })
	for range 4 {
		start()
	}
	s.admit()
	armed.Store(true)
	old := s.request(rotator.RotateAnnotation)

	for range []string{"stage", "promote", "prune"} {
		await(t, "a step", func() bool { return len(killed) > 0 })
		starting.Store(true)
		victim := s.replicas[<-killed]
		victim.proxy.Refuse()
		victim.stop()
		start()
		starting.Store(false)
	}
	s.awaitReplaced(old)
	assert.EqualValues(t, 3, steps.Load(), "no step is repeated")
	s.requireNoFailure(2)
}

func TestLaggingReplica(t *testing.T) {
	s := parallelScene(t, func(o *rotator.Options) { o.Overlap = overlap + 2*time.Second })
	slow := s.startReady(3)
	s.admit()
	// Without news of its own, it sees nothing until it has a write to make.
	slow.proxy.Lag(2 * time.Second)
	slow.proxy.Delay(200 * time.Millisecond)
	for range 2 {
		s.rotate()
	}
	assert.Equal(t, 1+2*2, s.writes(webhookResource), "the stale replica put nothing back")
	s.requireNoFailure(3)
}

// Settle is far shorter than the lag, so only the cross-certificate bridges it.
func TestLaggingAPIServer(t *testing.T) {
	lagging, err := suite.Cluster(t).AddLaggingServer() // It is too heavy to start beside other tests.
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, lagging.Close()) })
	s := parallelScene(t, func(o *rotator.Options) { o.Settle, o.Overlap = 10*time.Millisecond, 2*overlap })
	s.startReady(2)
	s.config = lagging.Config
	s.startReady(1)
	s.admit()
	s.call("admissions on the lagging server", 16, func(ctx context.Context) error { return lagging.Admit(ctx, s.ns) })

	const lag = time.Second
	lagging.Lag(lag)
	began := time.Now()
	require.NoError(t, lagging.Client.Get(t.Context(), s.options.Secret, &corev1.Secret{}))
	require.GreaterOrEqual(t, time.Since(began), lag, "the server lags")
	s.rotate()
	s.requireNoFailure(2)
}

func TestRolloutAddsAName(t *testing.T) {
	s := parallelScene(t)
	s.startReady(3)
	s.admit()
	oldRelease, added := s.running(), "second."+s.ns+".svc"
	hasBoth := func(cert *x509.Certificate) bool {
		return cert.VerifyHostname(added) == nil && cert.VerifyHostname(s.host()) == nil
	}

	s.options.DNSNames = []string{added}
	require.True(t, hasBoth(leaf(s.startReady(3))), "ready without its names")
	for _, r := range oldRelease {
		await(t, "the old release to serve the new name", func() bool { return hasBoth(leaf(r)) })
	}
	s.awaitDecisions()
	require.Equal(t, 2, s.writes("secrets"), "the releases agree")

	s.rotate()
	for _, r := range oldRelease {
		r.stop()
	}
	require.NoError(t, s.cluster.LoopbackService(t.Context(), s.ns, "second"))
	s.editWebhooks(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Webhooks = append(c.Webhooks, entryFor(c, "second.livecert.test", "second"))
	})
	s.rotate()
	entries := s.webhooks().Webhooks
	assert.Equal(t, entries[0].ClientConfig.CABundle, entries[1].ClientConfig.CABundle)
	s.requireNoFailure(3)
}
