package testcluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const (
	// AdmissionPath is where a [ValidatingWebhook] expects [AdmissionHandler].
	AdmissionPath = "/admit"
	// AdmissionWarning is how Admit knows that AdmissionHandler was called.
	AdmissionWarning = "admitted by the test webhook"
)

// ErrWebhookSkipped means that a request passed without reaching the webhook,
// as it does until the API server has noticed a new configuration.
var ErrWebhookSkipped = errors.New("the API server did not call the webhook")

// AdmissionHandler allows everything, with AdmissionWarning, and without keep-alives.
func AdmissionHandler() http.Handler {
	return WithoutKeepAlives(&admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		return admission.Allowed("").WithWarnings(AdmissionWarning)
	})})
}

// WithoutKeepAlives makes each call need a handshake of its own. On a reused
// connection, even an untrusted certificate would seem to pass.
func WithoutKeepAlives(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		next.ServeHTTP(w, r)
	})
}

// ValidatingWebhook returns, without creating it, a fail-closed configuration
// named after namespace. It sends that namespace's new ConfigMaps to a
// [Cluster.LoopbackService] there.
func ValidatingWebhook(namespace, service string, port int, caBundle []byte) *admissionregistrationv1.ValidatingWebhookConfiguration {
	return &admissionregistrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: namespace},
		Webhooks: []admissionregistrationv1.ValidatingWebhook{{
			Name: "configmaps.livecert.test",
			ClientConfig: admissionregistrationv1.WebhookClientConfig{
				CABundle: caBundle,
				Service: &admissionregistrationv1.ServiceReference{
					Namespace: namespace, Name: service, Path: ptr.To(AdmissionPath), Port: ptr.To(int32(port)),
				},
			},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}},
			NamespaceSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
			FailurePolicy:           ptr.To(admissionregistrationv1.Fail),
			SideEffects:             ptr.To(admissionregistrationv1.SideEffectClassNone),
			TimeoutSeconds:          ptr.To[int32](30),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}
}

// Admit makes one admission call in namespace, and returns nil only if
// [AdmissionHandler] answered it.
func (s *Server) Admit(ctx context.Context, namespace string) error {
	return s.AdmitWithWarning(ctx, namespace, AdmissionWarning)
}

// AdmitWithWarning is like Admit, for a webhook that answers with the given warning.
func (s *Server) AdmitWithWarning(ctx context.Context, namespace, warning string) error {
	warnings, err := s.AdmissionWarnings(ctx, namespace)
	if err != nil {
		return err
	}
	if !slices.Contains(warnings, warning) {
		return ErrWebhookSkipped
	}
	return nil
}

// AdmissionWarnings creates an empty ConfigMap as a dry run, with no retry, and
// returns the warnings of the webhooks that admitted it.
func (s *Server) AdmissionWarnings(ctx context.Context, namespace string) ([]string, error) {
	result := s.Clientset.CoreV1().RESTClient().Post().Namespace(namespace).Resource("configmaps").
		Param("dryRun", metav1.DryRunAll).MaxRetries(0).
		Body(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "admission-probe"}}).Do(ctx)
	var warnings []string
	for _, warning := range result.Warnings() {
		warnings = append(warnings, warning.Text)
	}
	return warnings, result.Error()
}

// FreePort returns a loopback port that was free a moment ago, for servers that
// take a number and not a listener.
func FreePort() (int, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, fmt.Errorf("find a free port: %w", err)
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}
