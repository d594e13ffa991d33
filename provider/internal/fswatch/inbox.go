package fswatch

import "sync"

// news is what has happened since the watcher last looked.
type news struct {
	// changed asks for a read, and refresh for the watches to be checked.
	changed, refresh bool
	// stale has the watches whose path may now name another file.
	stale map[string]bool
	// Both of these call for a new backend.
	overflow, broken error
}

// replace notes that an entry was replaced. It had no watch if watch is empty.
func (n *news) replace(watch string) {
	n.changed, n.refresh = true, true
	if n.stale == nil {
		n.stale = map[string]bool{}
	}
	n.stale[watch] = true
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
