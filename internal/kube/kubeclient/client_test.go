package kubeclient_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/kube/kubeclient"
)

func TestIsAbsence(t *testing.T) {
	secrets := corev1.Resource("secrets")
	fromProxy := apierrors.NewGenericServerResponse(http.StatusNotFound, http.MethodGet, secrets, "x", "a proxy's page", 0, true)
	assert.True(t, kubeclient.IsAbsence(apierrors.NewNotFound(secrets, "x"), "x"))
	assert.False(t, kubeclient.IsAbsence(apierrors.NewNotFound(corev1.Resource("namespaces"), "shop"), "x"))
	assert.False(t, kubeclient.IsAbsence(fromProxy, "x"))
	assert.False(t, kubeclient.IsAbsence(nil, "x"))
}
