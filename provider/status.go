package provider

import (
	"slices"

	"github.com/livecert/livecert/internal/engine/serving"
)

// statusOf returns what content says besides its pairs and CAs. It copies
// whatever the source may go on to modify.
func statusOf(content Content) result {
	status := result{verdicts: slices.Clone(content.Verdicts)}
	status.NotReady = content.NotReady
	if content.Problem != nil {
		status.conditions = append(status.conditions, loadError(ReasonSourceProblem, serving.WholeSource, content.Problem))
	}
	for _, c := range content.Conditions {
		if c.Message == "" && c.Err != nil {
			c.Message = c.Err.Error()
		}
		status.conditions = append(status.conditions, c)
	}
	status.conditions = append(status.conditions, textWarnings(content.Warnings)...)
	if content.Rotation != nil {
		rotation := *content.Rotation
		rotation.Targets = slices.Clone(rotation.Targets)
		status.rotations = []Rotation{rotation}
	}
	return status
}

// with returns a copy of a source's status that has set in service. If the source
// is not ready it marks each certificate, so that a Chain ranks them last.
func (status result) with(set serving.Set) result {
	set.NotReady = status.NotReady
	for i := range set.Certs {
		set.Certs[i].Priority.Unready = set.NotReady != nil
	}
	status.Set = set
	status.conditions = slices.Clone(status.conditions)
	return status
}
