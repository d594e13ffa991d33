// Package protocol lends the rotator's reader of its Secret to cmd/livecert. It
// is not for other programs, and may change or go without notice.
package protocol

import "github.com/livecert/livecert/rotator/internal/protocol"

// The types of the internal package.
type (
	// Inspection is the CA's Secret as a replica reads it.
	Inspection = protocol.Inspection
	// Due says when a step comes.
	Due = protocol.Due
)

// Its constants.
const (
	RotateAnnotation          = protocol.RotateAnnotation
	RotateEmergencyAnnotation = protocol.RotateEmergencyAnnotation
	ReasonRotationWaiting     = protocol.ReasonRotationWaiting
)

// Its functions and errors.
var (
	Inspect            = protocol.Inspect
	Fingerprint        = protocol.Fingerprint
	UnknownAnnotations = protocol.UnknownAnnotations
	ErrDamaged         = protocol.ErrDamaged
)
