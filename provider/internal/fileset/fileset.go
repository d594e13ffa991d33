// Package fileset reads and polls certificate files, for the packages file and poll.
package fileset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/pathwalk"
)

const (
	defaultWriteGrace = 250 * time.Millisecond
	// maxAttempts bounds the rereads when a volume is swapped during every one.
	maxAttempts = 8
)

// A Set is the files of one provider, in parts that can be read apart: one for
// each pair, and a last one for the CAs.
type Set struct {
	pairs [][2]file
	ca    *caSource
	// last has what each part gave when it was last read.
	last []part
	marks
}

type part struct {
	content provider.Content
	// links are those that its paths led through.
	links []pathwalk.Step
}

type file struct {
	// name is the path as the user gave it.
	name, path string
	limit      int64
}

// A Pair is the paths of a certificate chain and its key.
type Pair struct{ Cert, Key string }

// New checks the names, but does not look at the files.
func New(pairs []Pair, ca string) (*Set, error) {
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
		s.ca = newCASource(add(ca, pemread.MaxBundleSize))
	}
	s.last = make([]part, s.Parts())
	return s, cmp.Or(errs...)
}

// Parts returns the number of parts.
func (s *Set) Parts() int {
	if s.ca != nil {
		return len(s.pairs) + 1
	}
	return len(s.pairs)
}

// Trace takes walk along every path that part i is read through. Where one
// stops is among the steps, and the read reports why.
func (s *Set) Trace(walk *pathwalk.Walk, i int) {
	for _, f := range s.files(walk, i) {
		_, _ = walk.Resolve(f.path)
	}
}

func (s *Set) files(walk *pathwalk.Walk, i int) []file {
	if i < len(s.pairs) {
		return s.pairs[i][:]
	}
	return s.ca.files(walk)
}

// Load reads all files.
func (s *Set) Load(context.Context) (provider.Content, error) { return s.load(nil), nil }

// LoadMarked reads only the parts that [Set.Mark] calls for.
func (s *Set) LoadMarked() provider.Content { return s.load(s.take()) }

// load reads the given parts, or all for nil, following each link only once.
func (s *Set) load(parts map[int]bool) provider.Content {
	for attempt := 1; ; attempt++ {
		var walk pathwalk.Walk
		for i := range s.last {
			if parts == nil || parts[i] {
				s.read(&walk, i)
			}
		}
		// Parts that share a volume must not be of different generations.
		for i := 0; parts != nil && i < len(s.last); i++ {
			if slices.ContainsFunc(s.last[i].links, walk.Contradicts) {
				parts[i] = true
				s.read(&walk, i)
			}
		}
		// What a link led to before may have been deleted since, as the kubelet
		// does at once, or reused for files that are not meant to be served yet.
		if attempt == maxAttempts || !walk.LinksMoved() {
			return s.content()
		}
	}
}

func (s *Set) read(walk *pathwalk.Walk, i int) {
	var next part
	walk.OnStep = func(step pathwalk.Step) {
		if step.IsLink() {
			next.links = append(next.links, pathwalk.Step{Path: step.Path, Target: step.Target})
		}
	}
	if i < len(s.pairs) {
		cert, key := s.pairs[i][0], s.pairs[i][1]
		pair := provider.Pair{Cert: cert.read(walk)}
		if pair.Key = pair.Cert; key.path != cert.path {
			pair.Key = key.read(walk)
		}
		next.content.Pairs = []provider.Pair{pair}
	} else {
		next.content.CAs = []provider.Blob{s.ca.read(walk)}
	}
	s.last[i] = next
}

func (s *Set) content() (content provider.Content) {
	if s.ca != nil {
		content = s.last[len(s.pairs)].content
	}
	content.Pairs = make([]provider.Pair, len(s.pairs))
	for i := range s.pairs {
		content.Pairs[i] = s.last[i].content.Pairs[0]
	}
	return content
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
