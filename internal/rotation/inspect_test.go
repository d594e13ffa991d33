package rotation_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/provider"
)

func (w *world) inspect() *format.Inspection {
	in, err := format.Inspect(w.secrets[mainName], w.now())
	require.NoError(w.t, err)
	return in
}

// requireForetold checks that r takes a step at that time, and not a second sooner.
func (w *world) requireForetold(at time.Time, step rotation.Reason, r *replica) {
	require.NotContains(w.t, w.after(at.Sub(w.now())-time.Second, r), step)
	require.Contains(w.t, w.after(time.Second, r), step)
}

// requireForetoldLife follows a CA from its first renewal to its prune.
func (w *world) requireForetoldLife(r *replica, forget func()) {
	forget()
	require.WithinDuration(w.t, w.now(), w.inspect().Since, 0)
	w.requireForetold(w.inspect().Renewal.At, issued, r)
	for _, step := range []rotation.Reason{staged, promoted, pruned} {
		forget()
		in := w.inspect()
		if step != staged {
			require.WithinDuration(w.t, w.now(), in.Since, 0)
		}
		require.True(w.t, in.Rotation.Overdue.After(in.Rotation.At))
		w.requireForetold(in.Rotation.At, step, r)
	}
	forget()
	require.Equal(w.t, provider.PhaseSteady, w.inspect().Phase())
}

func TestInspectionOfASecretWithoutAScheduleGoesByTheDefaults(t *testing.T) {
	w, r := started(t, newConfig(1))
	w.requireForetoldLife(r, func() {
		w.edit(mainName, func(s *corev1.Secret) { delete(s.Annotations, "livecert/schedule") })
	})
	require.True(t, w.inspect().Assumed)
	require.Zero(t, w.inspect().Since, "nothing tells when the prune was")
}

func TestInspectionListsRequestsUntilTheyAreTakenUp(t *testing.T) {
	w, r := started(t, newConfig(1))
	w.annotate(format.RotateEmergencyAnnotation, "now")
	require.Equal(t, []string{format.RotateEmergencyAnnotation}, w.inspect().Pending)
	w.sync(r)
	require.Empty(t, w.inspect().Pending)
	w.requireForetold(w.inspect().Rotation.At, promoted, r)
	w.requireForetold(w.inspect().Rotation.At, pruned, r)
}

func TestInspectionSaysWhyASecretIsNotTheRotators(t *testing.T) {
	w, _ := started(t, withExtra(newConfig(1)))
	_, err := format.Inspect(w.secrets[extraName], w.now())
	require.ErrorContains(t, err, `whose CA is in secret "shop/tls"`)

	for want, change := range map[string]func(*corev1.Secret){
		"disagree":         func(s *corev1.Secret) { delete(s.Data, "ca.key") },
		"no livecert.json": func(s *corev1.Secret) { delete(s.Data, "livecert.json") },
		"is empty":         func(s *corev1.Secret) { s.Data = nil },
		"format version 2": func(s *corev1.Secret) { s.Data["livecert.json"] = []byte(`{"version":2}`) },
		"cert-manager":     func(s *corev1.Secret) { s.Annotations = map[string]string{"cert-manager.io/certificate-name": "hooks"} },
	} {
		secret := w.secrets[mainName].DeepCopy()
		change(secret)
		_, err := format.Inspect(secret, w.now())
		require.ErrorContains(t, err, want)
	}
}
