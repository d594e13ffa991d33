package main

import (
	"context"
	"encoding/json"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// ownerLabelWebhook admits everything, and warns about objects with no owner label.
func ownerLabelWebhook() http.Handler {
	return &admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, req admission.Request) admission.Response {
		var object metav1.PartialObjectMetadata
		if err := json.Unmarshal(req.Object.Raw, &object); err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		if object.Labels["owner"] == "" {
			return admission.Allowed("").WithWarnings("please add an owner label")
		}
		return admission.Allowed("")
	})}
}
