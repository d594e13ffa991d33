package record

import "github.com/livecert/livecert/internal/pki/trust"

// The tests of a released format are never edited, and use these names.

var Fingerprint = trust.Fingerprint

func (ca CA) IsMarked() bool { return ca.IsDropped() }
