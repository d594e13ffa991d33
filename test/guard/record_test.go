package guard_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

func TestInjectLeavesALaterReleasesRecordAlone(t *testing.T) {
	s := injectScene(t)
	const later = `{"version":2,"servers":"elsewhere"}`
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Annotations = map[string]string{annotation: later}
	})
	_, files := s.issue("a")
	r := s.start(files).awaitReady()
	rig.AwaitError(t, "has version 2", r.loadErr)
	r.awaitCondition(provider.ReasonRecordTooNew, s.Name)
	assert.JSONEq(t, later, s.webhooks(s.Name).Annotations[annotation])
}

func TestAnObjectWithNoRoomForTheRecordStillGetsItsCAs(t *testing.T) {
	s := injectScene(t)
	const key = corev1.LastAppliedConfigAnnotation
	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) {
		c.Annotations = map[string]string{key: strings.Repeat("x", apivalidation.TotalAnnotationSizeLimitB-len(key)-100)}
	})
	_, first := s.issue("a")
	_, second := s.issue("b")
	r := s.start(first).awaitReady()
	r.awaitCondition(provider.ReasonRecordTooLarge, s.Name)
	r.mount(second)
	r.awaitIssuer("b")
	s.outlastOverlap()
	require.Equal(t, "a b", names(s.bundle()), "with no record, a replica that needs the old CA could not object")

	s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) { c.Annotations = nil })
	s.awaitNames("b", s.bundle)
	r.awaitQuiet()
	assert.Empty(t, r.reports.Errors())
}

func TestARecordThatFillsTheLastByteIsWritten(t *testing.T) {
	s := injectScene(t)
	_, files := s.issue("a")
	r := s.start(files).awaitReady()
	size := len(annotation) + len(s.webhooks(s.Name).Annotations[annotation])
	leave := func(room int) {
		s.edit(func(c *admissionv1.ValidatingWebhookConfiguration) {
			c.Annotations = map[string]string{"x": strings.Repeat("x", apivalidation.TotalAnnotationSizeLimitB-len("x")-room)}
		})
	}
	leave(size - 1)
	r.awaitCondition(provider.ReasonRecordTooLarge, s.Name)
	leave(size)
	rig.AwaitTrue(t, "the record", func() bool { return s.webhooks(s.Name).Annotations[annotation] != "" })
	r.awaitQuiet()
	assert.Empty(t, r.reports.Errors())
}
