package fileset

import "sync"

// marks say which parts the next read must look at.
type marks struct {
	mu sync.Mutex
	// parts and all are the marks since the last read.
	parts map[int]bool
	all   bool
	// previous is the parts of that read, if it had marks of its own.
	previous map[int]bool
}

// Mark says that parts may have changed.
func (m *marks) Mark(parts []int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.parts == nil {
		m.parts = make(map[int]bool, len(parts))
	}
	for _, i := range parts {
		m.parts[i] = true
	}
}

// MarkAll says that any part may have changed.
func (m *marks) MarkAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.all = true
}

// take returns the parts to read, or nil for all. A read without marks is a
// second look at the same change, as after the write grace. Any further one is
// a retry, which trusts nothing.
func (m *marks) take() (parts map[int]bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.all:
		m.previous = nil
	case m.parts != nil:
		parts, m.previous = m.parts, m.parts
	default:
		parts, m.previous = m.previous, nil
	}
	m.parts, m.all = nil, false
	return parts
}
