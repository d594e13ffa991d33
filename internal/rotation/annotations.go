package rotation

import (
	"fmt"
	"slices"
	"strings"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/provider"
)

const annotationPrefix = "livecert/"

// The annotations that ask for a rotation. Each new value is one request.
const (
	RotateAnnotation          = annotationPrefix + "rotate"
	RotateEmergencyAnnotation = annotationPrefix + "rotate-emergency"
)

// takeOverAnnotation, if "true", hands over a Secret whatever it holds.
const takeOverAnnotation = annotationPrefix + "take-over"

var (
	requestAnnotations = []string{RotateAnnotation, RotateEmergencyAnnotation}
	knownAnnotations   = append([]string{takeOverAnnotation, scheduleAnnotation}, requestAnnotations...)
)

// UnknownAnnotations returns, in order, the keys under "livecert/" that mean
// nothing on the CA's Secret. Most are misspelt requests.
func UnknownAnnotations(annotations map[string]string) []string {
	var unknown []string
	for key := range annotations {
		if strings.HasPrefix(key, annotationPrefix) && !slices.Contains(knownAnnotations, key) {
			unknown = append(unknown, key)
		}
	}
	slices.Sort(unknown)
	return unknown
}

func annotationName(key string, of Subject) string {
	return fmt.Sprintf("annotation %s of %s", trust.Quote(key), of.name())
}

// reportAnnotations keeps a request that will never be met from passing in silence.
func (d *decision) reportAnnotations() {
	if main := d.view.Main; main.Object != nil {
		for _, key := range UnknownAnnotations(main.Object.Annotations) {
			name := annotationName(key, d.Main)
			d.warn(provider.ReasonUnknownAnnotation, name, fmt.Sprintf("%s is unknown, and has no effect: remove it; a rotation is asked for with %s",
				name, strings.Join(requestAnnotations, " or ")))
		}
	}
	for i, extra := range d.view.Extras {
		if extra.Object == nil || extra.Refusal != nil {
			continue
		}
		for _, key := range requestAnnotations {
			if name := annotationName(key, d.Extras[i]); extra.Object.Annotations[key] != "" && d.Annotations[key] == "" {
				d.warn(provider.ReasonUnknownAnnotation, name, fmt.Sprintf("%s has no effect there: move it to %s, which holds the CA", name, d.Main.name()))
			}
		}
	}
}
