package inject

import (
	"fmt"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/livecert/livecert/internal/kube/kubewatch"
	"github.com/livecert/livecert/internal/kube/target"
)

var (
	// varying matches a connection's local address and an HTTP/2 stream's number.
	// The API server passes these on as text when its own call to a webhook fails.
	varying = regexp.MustCompile(`\S+:\d+->|stream ID \d+; `)
	// keyLike matches what an admission policy would leak by quoting a Secret.
	keyLike = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)|[A-Za-z0-9+/]{64,}=*`)
)

// Reportable returns a request's error, which may be nil, with no key bytes
// and with the same text for the same cause, so that it is reported once.
func Reportable(err error) error {
	if err = kubewatch.WithoutNoise(err); err == nil {
		return nil
	}
	text := keyLike.ReplaceAllString(varying.ReplaceAllString(err.Error(), ""), "[redacted]")
	return rewordedError{text: text, cause: err}
}

type rewordedError struct {
	text  string
	cause error
}

func (e rewordedError) Error() string { return e.text }

func (e rewordedError) Unwrap() error { return e.cause }

// OwnWebhook returns the name of the entry among ours that the API server could
// not call to admit a write, or "" if err has another cause. Such a write needs
// a ready pod, so readiness must not wait for it.
func OwnWebhook(err error, ours []target.Slot) string {
	for _, slot := range ours {
		if apierrors.IsInternalError(err) && strings.Contains(err.Error(), fmt.Sprintf("failed calling webhook %q", slot.Name)) {
			return slot.Name
		}
	}
	return ""
}
