package peers_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/bench/internal/rig"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/rotator"
)

// TestTakeOverFromCertController is a rolling update from two replicas of
// cert-controller to two of ours, followed by the first rotation.
func TestTakeOverFromCertController(t *testing.T) {
	w := newWebhook(t)
	theirs, ours := newProxy(t, w), newProxy(t, w)

	var oldReplicas []replica
	var stopOld []func()
	for i := range 2 {
		dir := t.TempDir()
		stopOld = append(stopOld, w.startCertController(i, theirs.Config, dir))
		oldReplicas = append(oldReplicas, w.mount(dir, time.Duration(i+1)*time.Second))
	}
	w.route(oldReplicas...)
	admissions := w.startLoad()
	before, configBefore := w.readSecret(), w.readConfig()
	theirWrites := theirs.Count(isSecretWrite)

	newReplicas := []replica{w.startRotator(ours.Config), w.startRotator(ours.Config)}
	w.route(slices.Concat(oldReplicas, newReplicas)...)
	// Our Service option asks for more names, so cert-controller has to accept
	// a certificate that it did not issue.
	rig.Await(t, func(context.Context) error {
		for _, r := range slices.Concat(oldReplicas, newReplicas) {
			if cert, err := r.GetCertificate(nil); err != nil || !slices.Contains(cert.Leaf.DNSNames, serviceName) {
				return errors.Join(errors.New("a replica does not serve our certificate yet"), err)
			}
		}
		return nil
	})

	// Any change to the Secret makes every replica of both kinds look again.
	adopted, ourWrites := w.readSecret(), ours.Count(isObjectWrite)
	for round := range 5 {
		injections := theirs.Count(isInjection)
		w.annotate("example.com/touched", strconv.Itoa(round))
		require.Eventually(t, func() bool { return theirs.Count(isInjection) > injections }, rig.Patience, 10*time.Millisecond,
			"cert-controller is no longer running")
		admissions.awaitMore(30)
	}
	after := w.readSecret()
	assert.Equal(t, string(before.Data["ca.crt"]), string(after.Data["ca.crt"]))
	assert.True(t, slices.Equal(before.Data["ca.key"], after.Data["ca.key"]), "ca.key changed")
	assert.Equal(t, string(adopted.Data["tls.crt"]), string(after.Data["tls.crt"]))
	assert.Equal(t, configBefore.ResourceVersion, w.readConfig().ResourceVersion, "the webhook configuration changed")
	assert.Equal(t, theirWrites, theirs.Count(isSecretWrite), "cert-controller wrote the Secret")
	assert.Equal(t, ourWrites, ours.Count(isObjectWrite), "the rotator went on writing")
	assert.LessOrEqual(t, ourWrites, 2, "one write adopts the CA, and one may add the names")

	w.route(newReplicas...)
	for _, stop := range stopOld {
		stop()
	}
	w.annotate(rotator.RotateAnnotation, "first")
	w.awaitNewCA(before.Data["ca.crt"], newReplicas)
	admissions.awaitMore(50)

	result := admissions.finish()
	assert.Empty(t, result.failures, "of %d admissions", result.total)
}

func newProxy(t *testing.T, w *webhook) *testcluster.Proxy {
	proxy, err := testcluster.NewProxy(w.cluster.Config)
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}

func isSecretWrite(r testcluster.Request) bool { return isObjectWrite(r) && r.Resource == "secrets" }

func isObjectWrite(r testcluster.Request) bool {
	return r.IsWrite() && r.Accepted() && r.Resource != "events"
}

// isInjection matches the update that cert-controller sends after each look,
// whether or not it changes anything.
func isInjection(r testcluster.Request) bool {
	return isObjectWrite(r) && r.Resource == "validatingwebhookconfigurations"
}
