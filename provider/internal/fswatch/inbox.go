package fswatch

import "sync"

// news is what has happened since the watcher last looked.
type news struct {
	// events has what happened to each entry.
	events map[*entry]effect
	// parts have paths that may lead elsewhere. So may all.
	parts []int
	all   bool
	// Both of these call for a new backend.
	overflow, broken error
}

func (n *news) add(e *entry, what effect) {
	if n.events == nil {
		n.events = map[*entry]effect{}
	}
	n.events[e] |= what
}

// An inbox merges news, so that posting never waits.
type inbox struct {
	mu    sync.Mutex
	news  news
	ready chan struct{}
}

func (b *inbox) post(edit func(*news)) {
	b.mu.Lock()
	edit(&b.news)
	b.mu.Unlock()
	select {
	case b.ready <- struct{}{}:
	default:
	}
}

func (b *inbox) take() news {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := b.news
	b.news = news{}
	return taken
}
