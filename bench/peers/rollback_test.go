package peers_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// startRotators runs two replicas of ours, which can be stopped.
func (w *webhook) startRotators(cfg *rest.Config, settle, overlap time.Duration) (replicas []replica, stop func()) {
	var stops []func()
	for range 2 {
		p, err := rotator.New(cfg, rotator.Options{
			Secret:  w.secret,
			Service: types.NamespacedName{Name: serviceName},
			Targets: []cabundle.Target{cabundle.ValidatingWebhook(w.configName())},
			Settle:  settle,
			Overlap: overlap,
		})
		require.NoError(w.tb, err)
		replicas, stops = append(replicas, p), append(stops, rig.Run(w.tb, p.Start))
		rig.Await(w.tb, func(context.Context) error { return p.Ready(nil) })
	}
	return replicas, func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// awaitStoredCertificate waits until every replica serves what the Secret has.
func (w *webhook) awaitStoredCertificate(replicas []replica) {
	rig.Await(w.tb, func(context.Context) error {
		stored := pemread.Salvage(w.readSecret().Data["tls.crt"])
		for _, r := range replicas {
			if cert, err := r.GetCertificate(nil); err != nil || !cert.Leaf.Equal(stored[0]) {
				return errors.Join(errors.New("a replica does not serve the stored certificate yet"), err)
			}
		}
		return nil
	})
}

// TestRollBackToCertController moves from cert-controller to the rotator, has it
// replace the CA, and goes back to pods whose mounts lag.
func TestRollBackToCertController(t *testing.T) {
	const short, long = 8 * time.Second, time.Hour
	for name, c := range map[string]struct {
		request         string
		settle, overlap time.Duration
		phase           provider.Phase
		// recreate stops our pods before the others start.
		recreate bool
	}{
		"after a rotation":                  {rotator.RotateAnnotation, time.Second, short, provider.PhaseSteady, false},
		"after an emergency, all at a time": {rotator.RotateEmergencyAnnotation, 3 * time.Second, short, provider.PhaseSteady, true},
		"while staged":                      {rotator.RotateAnnotation, long, long, provider.PhaseStaged, false},
		"while promoted":                    {rotator.RotateAnnotation, time.Second, long, provider.PhasePromoted, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWebhook(t)
			theirs, ours := newProxy(t, w), newProxy(t, w)
			dir := t.TempDir()
			stopFirst := w.startCertController(0, theirs.Config, dir)
			w.route(w.mount(dir, time.Second))
			admissions := w.startLoad()
			original := w.readSecret().Data["ca.crt"]

			rotators, stopRotators := w.startRotators(ours.Config, c.settle, c.overlap)
			w.route(rotators...)
			stopFirst()
			w.annotate(c.request, "first")
			rig.Await(t, func(context.Context) error {
				phase := rotators[0].(provider.CertificateProvider).Snapshot().Rotations[0].Phase
				if phase != c.phase || bytes.Equal(original, w.readSecret().Data["ca.crt"]) {
					return errors.New("the rotation is not that far yet")
				}
				return nil
			})
			if c.phase == provider.PhaseSteady {
				w.awaitNewCA(original, rotators)
			}
			before := w.readSecret().Data

			// The kubelet mounts the Secret before it starts a pod.
			dirs := []string{t.TempDir(), t.TempDir()}
			returned := []replica{w.mount(dirs[0], 2*time.Second), w.mount(dirs[1], 4*time.Second)}
			if w.route(slices.Concat(rotators, returned)...); c.recreate {
				w.route(returned...)
				stopRotators()
			}
			injections := theirs.Count(isInjection)
			for i, dir := range dirs {
				w.startCertController(i+1, theirs.Config, dir)
			}
			// It injects only once it has parsed the CA's key, and is not ready before.
			require.Eventually(t, func() bool { return theirs.Count(isInjection) > injections }, rig.Patience, 10*time.Millisecond)
			w.awaitStoredCertificate(returned)

			// Neither kind goes on replacing the other's certificate.
			writes := theirs.Count(isSecretWrite) + ours.Count(isSecretWrite)
			for round := range 3 {
				w.annotate("example.com/touched", strconv.Itoa(round))
				admissions.awaitMore(30)
			}
			assert.Equal(t, writes, theirs.Count(isSecretWrite)+ours.Count(isSecretWrite))

			w.route(returned...)
			stopRotators()
			admissions.awaitMore(50)
			result := admissions.finish()
			t.Logf("%d of %d admissions failed", len(result.failures), result.total)
			assert.Empty(t, result.failures[:min(len(result.failures), 3)])
			assert.True(t, bytes.Equal(before["ca.crt"], w.readSecret().Data["ca.crt"]), "cert-controller replaced the CA")
		})
	}
}
