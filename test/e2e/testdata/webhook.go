package main

import (
	"net/http"

	"github.com/livecert/livecert/internal/testing/witness"
)

// This file takes the place of the example's webhook.go, as a user's own would.
func ownerLabelWebhook() http.Handler { return &witness.Webhook{} }
