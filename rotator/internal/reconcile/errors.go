package reconcile

import (
	"regexp"

	"github.com/livecert/livecert/internal/kubewatch"
)

var (
	// varying matches a connection's local address and an HTTP/2 stream's number.
	// The API server passes these on as text when its own call to a webhook fails.
	varying = regexp.MustCompile(`\S+:\d+->|stream ID \d+; `)
	// keyLike matches what an admission policy would leak by quoting a Secret.
	keyLike = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)|[A-Za-z0-9+/]{64,}=*`)
)

// reportable returns a request's error, which may be nil, with no key bytes
// and with the same text for the same cause, so that it is reported once.
func reportable(err error) error {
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
