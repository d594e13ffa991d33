// Package fileset reads and polls certificate files, for the packages file and poll.
package fileset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/livecert/livecert/internal/pemread"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/pathwalk"
)

const (
	defaultWriteGrace = 250 * time.Millisecond
	// maxAttempts bounds the rereads when a volume is swapped during every one.
	maxAttempts = 8
)

// A Set is the files of one provider.
type Set struct {
	pairs [][2]file
	cas   []file
	paths []string
}

type file struct {
	// name is the path as the user gave it.
	name, path string
	limit      int64
}

// New checks the names, but does not look at the files.
func New[P ~struct{ Cert, Key string }](pairs []P, ca string) (*Set, error) {
	if len(pairs) == 0 && ca == "" {
		return nil, errors.New("set Pairs, CA or both")
	}
	s := &Set{}
	var errs []error
	add := func(name string, limit int64) file {
		path, err := pathwalk.Anchor(name)
		if err != nil {
			errs = append(errs, fmt.Errorf("cannot make %s absolute: %w", name, err))
		}
		s.paths = append(s.paths, path)
		return file{name: name, path: path, limit: limit}
	}
	for i, p := range pairs {
		pair := struct{ Cert, Key string }(p)
		if pair.Cert == "" {
			return nil, fmt.Errorf("Pairs[%d].Cert is empty", i) //nolint:staticcheck // It starts with a field's name.
		}
		s.pairs = append(s.pairs, [2]file{add(pair.Cert, pemread.MaxPairSize), add(cmp.Or(pair.Key, pair.Cert), pemread.MaxPairSize)})
	}
	if ca != "" {
		s.cas = []file{add(ca, pemread.MaxBundleSize)}
	}
	return s, cmp.Or(errs...)
}

// Paths returns the absolute paths of all files.
func (s *Set) Paths() []string { return s.paths }

// Load reads all files, following each link only once.
func (s *Set) Load(context.Context) (provider.Content, error) {
	for attempt := 1; ; attempt++ {
		var r reader
		content := provider.Content{Pairs: make([]provider.Pair, len(s.pairs))}
		for i, pair := range s.pairs {
			cert := r.read(pair[0])
			key := cert
			if pair[1].path != pair[0].path {
				key = r.read(pair[1])
			}
			content.Pairs[i] = provider.Pair{Cert: cert, Key: key}
		}
		for _, ca := range s.cas {
			content.CAs = append(content.CAs, r.read(ca))
		}
		// What a link led to before may have been deleted since, as the kubelet
		// does at once, or reused for files that are not meant to be served yet.
		if attempt == maxAttempts || !r.walk.LinksMoved() {
			return content, nil
		}
	}
}

// Open makes the provider for source, which reads a Set, and does the first
// read. Here a zero WriteGrace means the default, and a negative one none.
func Open(source provider.Source, opts provider.Options, allowMissing bool) (*provider.Reloader, error) {
	opts.WriteGrace = max(0, cmp.Or(opts.WriteGrace, defaultWriteGrace))
	reloader, err := provider.New(source, opts)
	if err != nil {
		return nil, err
	}
	if err := reloader.Reload(context.Background()); err != nil && !allowMissing {
		return nil, err
	}
	return reloader, nil
}
