package rotator_test

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/metrics"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/rotator"
)

// scrape returns p's gauges by name and label values.
func scrape(t *testing.T, p provider.CertificateProvider) map[string]float64 {
	t.Helper()
	registry := prometheus.NewRegistry()
	err := registry.Register(metrics.NewCollector("p", p))
	require.NoError(t, err)
	families, err := registry.Gather()
	require.NoError(t, err)
	gauges := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			series := family.GetName()
			for _, label := range metric.GetLabel() {
				series += " " + label.GetValue()
			}
			gauges[series] = metric.GetGauge().GetValue()
		}
	}
	return gauges
}

func TestEventsAndMetrics(t *testing.T) {
	s := parallelScene(t, quickly)
	s.options.Targets = append(s.options.Targets, cabundle.MutatingWebhook("none").Optional())
	r := s.startReady(1)
	s.freezeIn(func() provider.Phase { return provider.PhaseStaged })
	old := s.request(rotator.RotateAnnotation)
	s.awaitPhase(provider.PhaseStaged)
	s.awaitStates(r, provider.TargetInjected, provider.TargetMissing)

	name, staged, gauges := s.ns+"/tls", s.secret(), scrape(t, r)
	assert.Subset(t, gauges, map[string]float64{
		"livecert_rotator_ca_expiration_timestamp_seconds p " + name:                                         float64(old.NotAfter.Unix()),
		"livecert_rotator_phase staged p " + name:                                                            1,
		"livecert_rotator_phase steady p " + name:                                                            0,
		"livecert_rotator_target_state false p " + name + " injected ValidatingWebhookConfiguration/" + s.ns: 1,
		"livecert_rotator_target_state true p " + name + " missing MutatingWebhookConfiguration/none":        1,
	})

	// A policy that quotes what it refuses.
	key := staged.Data["ca.key"]
	s.refuseWrites("secrets", "", forbidden(fmt.Sprintf("no keys like %s or %s, please", key, base64.StdEncoding.EncodeToString(key))))
	r.proxy.Cut()
	s.awaitProblem(r, "or [redacted], please")
	s.awaitEvent(corev1.EventTypeWarning, "SecretFailed")
	s.intercept(nil)
	s.awaitReplaced(old)
	for _, reason := range []string{"CACreated", "CAInjected", "CAStaged", "CAPromoted", "CAPruned"} {
		s.awaitEvent(corev1.EventTypeNormal, reason)
	}
	for _, event := range s.events() {
		assert.Equal(t, secretName, event.InvolvedObject.Name)
		assert.True(t, event.Type == corev1.EventTypeWarning || event.InvolvedObject.UID == staged.UID, "kubectl describe finds Events by UID")
	}

	told := fmt.Sprint(s.events(), gauges, scrape(t, r), r.Lines(""), r.Errors())
	assert.False(t, strings.Contains(told, "Request Body") || strings.Contains(told, "Response Body"), "client-go logs bodies")
	for _, key := range [][]byte{key, staged.Data["next-ca.key"], staged.Data["tls.key"], s.secret().Data["tls.key"]} {
		block, _ := pem.Decode(key)
		for _, form := range [][]byte{block.Bytes, key} {
			// NotContains would print the key.
			leaked := strings.Contains(told, base64.StdEncoding.EncodeToString(form)[64:128])
			assert.False(t, leaked, "key bytes")
		}
	}
}

func TestOneCauseIsReportedOnce(t *testing.T) {
	s := parallelScene(t, quickly)
	var port atomic.Int32
	s.intercept(func(_ context.Context, r testcluster.Request) *metav1.Status {
		if !r.IsWrite() || r.Resource != "secrets" {
			return nil
		}
		return &metav1.Status{Code: http.StatusInternalServerError, Message: fmt.Sprintf(
			"failed calling webhook: read tcp 127.0.0.1:%d->127.0.0.1:9443: connection reset by peer", 40000+port.Add(1))}
	})
	r := s.start()
	await(t, "several attempts", func() bool { return r.attempts("secrets") > 4 })
	s.awaitEvent(corev1.EventTypeWarning, "SecretFailed")
	assert.Len(t, r.Lines("connection reset"), 1)
	assert.Len(t, slices.DeleteFunc(s.events(), func(e corev1.Event) bool { return e.Reason != "SecretFailed" }), 1)

	r.proxy.Refuse()
	s.awaitProblem(r, "refused")
	assert.NotContains(t, r.Snapshot().LoadErr.Error(), "https://")
}
