package fileset

import "sync"

// marks say which parts the next read must look at. They are safe for concurrent use.
type marks struct {
	mu sync.Mutex
	// marked and allMarked are the marks since the last read.
	marked    map[int]bool
	allMarked bool
	// lastRead is the parts of that read. It is nil unless that had marks for single parts.
	lastRead map[int]bool
}

// Mark says that parts may have changed.
func (m *marks) Mark(parts []int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.marked == nil {
		m.marked = make(map[int]bool, len(parts))
	}
	for _, part := range parts {
		m.marked[part] = true
	}
}

// MarkAll says that any part may have changed.
func (m *marks) MarkAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.allMarked = true
}

// takeMarks returns the parts to read, or nil for all, and clears the marks.
func (m *marks) takeMarks() map[int]bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	var parts map[int]bool
	switch {
	case m.allMarked:
		m.lastRead = nil
	case m.marked != nil:
		parts = m.marked
		m.lastRead = m.marked
	default:
		// A read without marks is a second look at the last change, as after the
		// write grace. Any further one is a retry after a failure, and reads all.
		parts = m.lastRead
		m.lastRead = nil
	}
	m.marked = nil
	m.allMarked = false
	return parts
}
