package e2e_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

// A checkedEntry is part of what livecert check -o json says about a webhook.
type checkedEntry struct {
	Status   string
	Findings []struct {
		Cause, Cure string
		Endpoints   []string
	}
	Endpoints []struct{ Name, Status string }
}

// check reaches the pods through a real port-forward.
func (o *operator) check(wantCode int) checkedEntry {
	o.t.Helper()
	output, code := livecert(o.t, "check", "validatingwebhookconfiguration/"+o.name, "--timeout=1m", "-o", "json")
	require.Equal(o.t, wantCode, code, "the exit code of check")
	var report struct{ Entries []checkedEntry }
	require.NoError(o.t, json.Unmarshal([]byte(output), &report))
	require.Len(o.t, report.Entries, 1)
	require.Len(o.t, report.Entries[0].Endpoints, replicas)
	return report.Entries[0]
}

func TestCheck(t *testing.T) {
	scenario(t)
	oldCA := testcerts.NewCA("old")
	newCA := testcerts.NewCA("new")
	o := newOperator(t, example)
	o.mountSecret()
	// The kubelet never updates a subPath mount, which is how pods go stale in practice.
	o.container().VolumeMounts = []corev1.VolumeMount{
		{Name: "tls", MountPath: "/tls/tls.crt", SubPath: "tls.crt"},
		{Name: "tls", MountPath: "/tls/tls.key", SubPath: "tls.key"},
	}
	o.installWithFiles(oldCA)
	load := o.startLoad()
	assert.Equal(t, "ok", o.check(0).Status)
	load.noneFailed("a healthy webhook")

	// All pods but one are replaced before the old CA leaves the bundle.
	o.setBundle(oldCA, newCA)
	o.issue(newCA)
	pods := o.podNames()
	stale := pods[0]
	for _, pod := range pods[1:] {
		o.replacePod(pod)
	}
	load.noneFailed("two pods move to a new CA")
	o.setBundle(newCA)
	load.awaitCalls(stepCalls)

	entry := o.check(1)
	require.NotEmpty(t, entry.Findings)
	first := entry.Findings[0]
	assert.Equal(t, "unknown-authority", first.Cause)
	assert.Equal(t, []string{"pod/" + stale}, first.Endpoints)
	// The old CA may have leaked, so the cure must not begin with trusting it again.
	assert.Regexp(t, `^refresh or restart `, first.Cure)
	assert.Contains(t, first.Cure, stale)
	o.replacePod(stale)
	load.someFailed("a stale subPath mount", "unknown authority")

	assert.Equal(t, "ok", o.check(0).Status)
	load.noneFailed("after the cure that check names")
}
