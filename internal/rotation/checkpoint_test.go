package rotation_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
)

const (
	checkpointKey = "livecert-checkpoint.json"
	checkpointed  = rotation.ReasonCheckpoint
	podLife       = 2 * time.Second
)

// runPodsUntil starts one short-lived pod after another, with clocks that are
// wrong by turns, and returns how long it took until done.
func (w *world) runPodsUntil(c *rotation.Config, done func() bool) time.Duration {
	began := w.elapsed
	for skew := 50 * time.Minute; ; skew = -skew {
		r := w.replica(c)
		r.skew = skew
		for born, tick := w.elapsed, time.Duration(0); w.elapsed+tick-born < podLife; tick = podLife / 4 {
			if w.after(tick, r); done() {
				return w.elapsed - began
			}
		}
		require.Less(w.t, w.elapsed-began, 5*time.Minute, "it never ends")
	}
}

func TestWaitsOutlastRestartsAndAreNeverCutShort(t *testing.T) {
	c := withExtra(newConfig(2))
	c.Settle, c.Overlap = 4*time.Second, 7*time.Second
	lasts := func(t *testing.T, w *world, phase provider.Phase, wait time.Duration) {
		took := w.runPodsUntil(c, func() bool { return w.state().Phase() != phase })
		require.GreaterOrEqual(t, took, wait, phase)
		require.LessOrEqual(t, took, 3*wait, phase)
	}
	for annotation, overlap := range map[string]time.Duration{rotation.RotateAnnotation: c.Overlap, rotation.RotateEmergencyAnnotation: c.Settle} {
		t.Run(annotation, func(t *testing.T) {
			w, _ := started(t, c)
			w.annotate(annotation, "1")
			lasts(t, w, provider.PhaseStaged, c.Settle)
			lasts(t, w, provider.PhasePromoted, overlap)
			require.NotContains(t, w.secrets[mainName].Data, checkpointKey)
			require.Empty(t, w.after(time.Hour, w.replica(c)))
		})
	}
	t.Run("adopted without a key", func(t *testing.T) {
		ca := testcerts.NewCA("theirs")
		w := newWorld(t, 2)
		w.edit(mainName, func(s *corev1.Secret) { s.Data = foreignData(ca, ca.Leaf(host), false) })
		lasts(t, w, provider.PhaseStaged, c.Overlap)
		lasts(t, w, provider.PhasePromoted, c.Overlap)
	})
	t.Run("the CA of a lost Secret", func(t *testing.T) {
		w, _ := started(t, c)
		delete(w.secrets, mainName)
		r := w.replica(c)
		w.sync(r)
		require.Contains(t, w.after(3*time.Second, r), created)
		took := w.runPodsUntil(c, func() bool { return len(w.bundle(0)) == 1 })
		require.GreaterOrEqual(t, took, 2*c.Settle+c.Overlap, "the extra certificate moves first")
	})
}

func TestDeployThatTouchesAWebhookCostsOnlySettle(t *testing.T) {
	ca := testcerts.NewCA("theirs")
	w, r := inherited(t, foreignData(ca, ca.Leaf(host), false))
	c := r.config
	w.sync(r)
	for range 2 {
		w.setBundle(0, w.targets[0].object.Slots[0].Data) // A new version label.
		r = w.replica(c)
		w.sync(r)
		require.NotContains(t, w.after(c.Overlap/2-1, r), promoted)
	}
	require.Contains(t, w.after(time.Second, r), promoted)
}

// halfSettled returns a staged rotation whose checkpoint has half of Settle.
func halfSettled(t *testing.T) (*world, *rotation.Config) {
	w, first := inPhase(t, provider.PhaseStaged)
	c := first.config
	r := w.replica(c)
	w.sync(r)
	require.Equal(t, reasons{checkpointed}, w.after(c.Settle/2, r))
	return w, c
}

func TestCheckpointCountsOnlyWhileItsBasisStands(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*world, *rotation.Config)
		counts    bool
	}{
		"nothing happens": {func(*world, *rotation.Config) {}, true},
		"no pod runs":     {func(w *world, _ *rotation.Config) { w.elapsed += day }, true},
		"another pod repairs a bundle": {func(w *world, c *rotation.Config) {
			w.setBundle(0, nil)
			w.sync(w.replica(c))
		}, false},
		"another pod restores the Secret": {func(w *world, c *rotation.Config) {
			r := w.replica(c)
			w.sync(r)
			w.edit(mainName, func(s *corev1.Secret) { delete(s.Data, "ca.key") })
			w.sync(r)
		}, false},
		"it is damaged": {func(w *world, _ *rotation.Config) {
			w.edit(mainName, func(s *corev1.Secret) { s.Data[checkpointKey] = []byte("{junk") })
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w, c := halfSettled(t)
			test.meanwhile(w, c)
			left := c.Settle
			if test.counts {
				left /= 2
			}
			r := w.replica(c)
			require.Empty(t, w.after(0, r))
			require.NotContains(t, w.after(left-1, r), promoted)
			require.Contains(t, w.after(1, r), promoted)
		})
	}
}

func TestCheckpointsAreFew(t *testing.T) {
	w, first := inPhase(t, provider.PhasePromoted)
	// Other targets make other keys, which is no reason to overwrite each other's.
	replicas := []*replica{w.replica(first.config), w.replica(first.config), w.replica(newConfig(0))}
	w.sync(replicas...)
	for tick := 100 * time.Millisecond; w.state().Phase() == provider.PhasePromoted; tick += tick / 4 {
		w.after(tick, replicas...)
	}
	require.InDelta(t, 10, count(w.accepted, checkpointed), 5, "one for each doubling from 250 ms to an hour")
}

func TestOverdueRotationIsReportedByAReplicaThatJustStarted(t *testing.T) {
	for phase, due := range map[provider.Phase]time.Duration{provider.PhaseStaged: 90 * time.Second, provider.PhasePromoted: 3*time.Hour + 90*time.Second} {
		w, r := inPhase(t, phase)
		for _, late := range []time.Duration{0, time.Second} {
			w.elapsed, r = due+late, w.replica(r.config)
			w.sync(r)
			require.Equal(t, late > 0, r.plan.Status.Overdue, phase)
			require.Equal(t, late > 0, r.finding(provider.ReasonRotationOverdue) != "", phase)
		}
		w.after(r.config.Settle, r)
		w.after(r.config.Overlap, r)
		require.False(t, r.plan.Status.Overdue)
	}
}
