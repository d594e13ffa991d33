package peers_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/rotator"
)

// admissionsPerRotation is the least that a run makes, so that the two
// rotators' counts are out of about the same total.
const admissionsPerRotation = 600

func TestRotationWithLateMounts(t *testing.T) {
	t.Run("livecert fails no admission", func(t *testing.T) {
		assert.Empty(t, rotateLivecert(t).failures)
	})
	// This is what shows that the mounts are late enough to matter.
	t.Run("cert-controller fails some", func(t *testing.T) {
		result := rotateCertController(t)
		require.NotEmpty(t, result.failures)
		assert.ErrorContains(t, result.failures[0], "certificate signed by unknown authority")
	})
}

// BenchmarkRotation counts the admissions that fail through one CA rotation.
func BenchmarkRotation(b *testing.B) {
	for _, impl := range []struct {
		name   string
		rotate func(testing.TB) tally
	}{{"cert-controller", rotateCertController}, {"livecert", rotateLivecert}} {
		b.Run("impl="+impl.name, func(b *testing.B) {
			reportAdmissions(b, func() (failed, total int) {
				result := impl.rotate(b)
				return len(result.failures), result.total
			})
		})
	}
}

func reportAdmissions(b *testing.B, run func() (failed, total int)) {
	var allFailed, all int
	for b.Loop() {
		failed, total := run()
		allFailed, all = allFailed+failed, all+total
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(allFailed)/float64(b.N), "failed/op")
	b.ReportMetric(float64(all)/float64(b.N), "admissions/op")
}

// rotateLivecert serves from mounts, which the rotator has no need of, so that
// it faces the same delays as cert-controller.
func rotateLivecert(tb testing.TB) tally {
	w := newWebhook(tb)
	dirs := mountDirs(tb)
	for range dirs {
		w.startRotator(w.cluster.Config)
	}
	return w.rotateBehindMounts(dirs, func() { w.annotate(rotator.RotateAnnotation, "now") })
}

// rotateCertController cannot ask for a rotation, so it starts the replicas on
// a CA that is due for one.
func rotateCertController(tb testing.TB) tally {
	w := newWebhook(tb)
	ca, certPEM, keyPEM := issueAsCertController(tb, w.host(), lookahead-time.Minute)
	secret, config := w.readSecret(), w.readConfig()
	secret.Data = map[string][]byte{"ca.crt": ca.CertPEM, "ca.key": ca.KeyPEM, "tls.crt": certPEM, "tls.key": keyPEM}
	config.Webhooks[0].ClientConfig.CABundle = ca.CertPEM
	require.NoError(tb, w.cluster.Client.Update(tb.Context(), secret))
	require.NoError(tb, w.cluster.Client.Update(tb.Context(), config))

	dirs := mountDirs(tb)
	return w.rotateBehindMounts(dirs, func() {
		for i, dir := range dirs {
			w.startCertController(i, w.cluster.Config, dir)
		}
	})
}

func mountDirs(tb testing.TB) []string { return []string{tb.TempDir(), tb.TempDir(), tb.TempDir()} }

// rotateBehindMounts has the first mount 1 s late, the second 2 s and so on.
func (w *webhook) rotateBehindMounts(dirs []string, rotate func()) tally {
	replicas := make([]replica, len(dirs))
	for i, dir := range dirs {
		replicas[i] = w.mount(dir, time.Duration(i+1)*time.Second)
	}
	w.route(replicas...)
	oldCA := w.readSecret().Data["ca.crt"]

	admissions := w.startLoad()
	rotate()
	w.awaitNewCA(oldCA, replicas)
	// The API server takes a moment to act on the last bundle.
	admissions.awaitMore(max(50, admissionsPerRotation-admissions.soFar().total))
	return admissions.finish()
}
