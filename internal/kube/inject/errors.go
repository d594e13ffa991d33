package inject

import (
	"regexp"

	"github.com/livecert/livecert/internal/kube/kubewatch"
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
	if err == nil {
		return nil
	}
	err = kubewatch.WithoutNoise(err)
	text := varying.ReplaceAllString(err.Error(), "")
	text = keyLike.ReplaceAllString(text, "[redacted]")
	return rewordedError{text: text, cause: err}
}

type rewordedError struct {
	text  string
	cause error
}

func (e rewordedError) Error() string { return e.text }

func (e rewordedError) Unwrap() error { return e.cause }
