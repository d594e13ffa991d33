package engine

import "time"

// Rotation is the state of a self-managed CA, as one replica sees it.
type Rotation struct {
	// Secret is the namespace/name of the Secret that holds the CA.
	Secret string
	// Phase is empty until the Secret holds a CA.
	Phase Phase
	// CANotAfter is when the CA that signs now expires.
	CANotAfter time.Time
	// Overdue is set while a rotation is well behind its schedule.
	Overdue bool
	// Targets are the objects that the CA is injected into.
	Targets []TargetStatus
}

// A Phase is a step in the replacement of a CA.
type Phase string

// TargetStatus is the state of one object that a CA is injected into.
type TargetStatus struct {
	// Name is the object's kind and name.
	Name     string
	Optional bool
	State    TargetState
}

// A TargetState says whether a target holds the CAs that it should.
type TargetState string
