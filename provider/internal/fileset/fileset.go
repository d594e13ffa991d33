// Package fileset reads and polls certificate files, for the packages file and poll.
//
// A [Set] is divided into parts that can be read on their own: one for each pair,
// and a last one for the CAs. Parts are known by their index.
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
	// maxAttempts bounds the reads when a volume is swapped during every one.
	maxAttempts = 8
)

// A Set is the files of one provider. Its reads must not overlap.
type Set struct {
	pairs []pairFiles
	// ca is nil if the provider has no CAs.
	ca *caFiles
	marks

	// content is what each part held when it was last read.
	content provider.Content
	// links has, for each part, the symbolic links that this read went through.
	links [][]pathwalk.Step
}

// pairFiles are the files of one certificate. Both may have the same path.
type pairFiles struct{ cert, key file }

// New checks the paths, but does not look at the files. P is the Pair of package
// file or of package poll.
func New[P ~struct{ Cert, Key string }](pairs []P, ca string) (*Set, error) {
	if len(pairs) == 0 && ca == "" {
		return nil, errors.New("set Pairs, CA or both")
	}
	s := &Set{}
	for i, p := range pairs {
		paths := struct{ Cert, Key string }(p)
		if paths.Cert == "" {
			return nil, fmt.Errorf("Pairs[%d].Cert is empty", i) //nolint:staticcheck // It starts with a field's name.
		}
		cert, err := newFile(paths.Cert, pemread.MaxPairSize)
		if err != nil {
			return nil, err
		}
		key, err := newFile(cmp.Or(paths.Key, paths.Cert), pemread.MaxPairSize)
		if err != nil {
			return nil, err
		}
		s.pairs = append(s.pairs, pairFiles{cert: cert, key: key})
	}
	s.content.Pairs = make([]provider.Pair, len(s.pairs))
	if ca != "" {
		bundle, err := newFile(ca, pemread.MaxBundleSize)
		if err != nil {
			return nil, err
		}
		s.ca = newCAFiles(bundle)
	}
	s.links = make([][]pathwalk.Step, s.Parts())
	return s, nil
}

// NewProvider makes the provider for a source that reads a Set, and does the first
// read. In opts, a zero WriteGrace means the default, and a negative one none.
func NewProvider(source provider.Source, allowMissing bool, opts provider.Options) (*provider.Reloader, error) {
	opts.WriteGrace = max(0, cmp.Or(opts.WriteGrace, defaultWriteGrace))
	reloader, err := provider.New(source, opts)
	if err != nil {
		return nil, err
	}
	err = reloader.Reload(context.Background())
	if err != nil && !allowMissing && !onlySomeCRLsFail(reloader.Snapshot()) {
		return nil, err
	}
	return reloader, nil
}

// onlySomeCRLsFail reports whether every error of s is about a CRL, and some CA is
// still trusted. Refusing to start would then shut out the peers of that CA too.
func onlySomeCRLsFail(s *provider.Snapshot) bool {
	for _, c := range s.Conditions {
		aboutCRL := c.Reason == provider.ReasonInvalidCRL || c.Reason == provider.ReasonCAsWithheld
		if c.Err != nil && !aboutCRL {
			return false
		}
	}
	return len(s.CAs) > 0
}

// Parts returns the number of parts.
func (s *Set) Parts() int {
	if s.ca != nil {
		return len(s.pairs) + 1
	}
	return len(s.pairs)
}

// Trace takes walk along every path that a part is read through, so that a
// watcher learns where a change could affect that part.
func (s *Set) Trace(walk *pathwalk.Walk, part int) {
	for _, f := range s.files(walk, part) {
		// The name at which a path fails is among the steps, and the read reports why.
		_, _ = walk.Resolve(f.path)
	}
}

func (s *Set) files(walk *pathwalk.Walk, part int) []file {
	if part < len(s.pairs) {
		return []file{s.pairs[part].cert, s.pairs[part].key}
	}
	return s.ca.files(walk)
}

// ReadAll reads every file.
func (s *Set) ReadAll() provider.Content { return s.read(nil) }

// ReadMarked reads the parts that [Set.Mark] has named, and takes the others from
// the last read.
func (s *Set) ReadMarked() provider.Content { return s.read(s.takeMarks()) }

// read reads the given parts, or all if parts is nil. One walk follows each link
// only once, so all files of a kubelet volume come from one generation.
func (s *Set) read(parts map[int]bool) provider.Content {
	for range maxAttempts {
		var walk pathwalk.Walk
		for part := range s.Parts() {
			if parts == nil || parts[part] {
				s.readPart(&walk, part)
			}
		}
		if parts != nil {
			s.readOutdatedParts(&walk, parts)
		}
		// If a link has moved meanwhile, what it led to may have been deleted, as the
		// kubelet does at once, or reused for files that are not meant to be served yet.
		if !walk.LinksMoved() {
			break
		}
	}
	return provider.Content{Pairs: slices.Clone(s.content.Pairs), CAs: s.content.CAs}
}

// readOutdatedParts reads the parts whose links walk has found to point elsewhere,
// and adds them to parts. Their event may be yet to come, and without this the
// parts of one volume would be of different generations until then.
func (s *Set) readOutdatedParts(walk *pathwalk.Walk, parts map[int]bool) {
	for part, links := range s.links {
		if slices.ContainsFunc(links, walk.Contradicts) {
			parts[part] = true
			s.readPart(walk, part)
		}
	}
}

func (s *Set) readPart(walk *pathwalk.Walk, part int) {
	s.links[part] = nil
	walk.OnStep = func(step pathwalk.Step) {
		if step.IsLink() {
			s.links[part] = append(s.links[part], pathwalk.Step{Path: step.Path, Target: step.Target})
		}
	}
	if part < len(s.pairs) {
		s.content.Pairs[part] = s.pairs[part].read(walk)
	} else {
		s.content.CAs = []provider.Blob{s.ca.read(walk)}
	}
}

// read reads a file that holds both halves only once, so that they are of one version.
func (p pairFiles) read(walk *pathwalk.Walk) provider.Pair {
	cert := p.cert.read(walk)
	if p.key.path == p.cert.path {
		return provider.Pair{Cert: cert, Key: cert}
	}
	return provider.Pair{Cert: cert, Key: p.key.read(walk)}
}
