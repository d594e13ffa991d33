package fileset

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/livecert/livecert/internal/pemread"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/pathwalk"
)

const (
	// maxCAFiles stops a wrong path from having a whole data directory read.
	maxCAFiles = 4096
	// maxCAWarnings bounds the warnings about one directory.
	maxCAWarnings = 8
	// dataLink leads to the current generation of a kubelet volume.
	dataLink = "..data"
)

var errNoCAs = errors.New("is a directory with no CA certificate")

// A caSource is a CA bundle, or a directory of them.
type caSource struct {
	file
	// bundles has the directory's files by name, as they were last read.
	bundles map[string]bundle
}

type bundle struct {
	data []byte
	// cas are those in service. Damage takes none away.
	cas     []*x509.Certificate
	skipped []error
	err     error
}

// directory returns where the bundles are, if c is a directory. For a kubelet
// volume that is one generation, since the visible links change one by one.
func (c *caSource) directory(walk *pathwalk.Walk) (dir string, isDir bool) {
	dir, err := walk.Resolve(c.path)
	if err != nil || !walk.IsDir(dir) {
		return "", false
	}
	if generation, err := walk.Resolve(filepath.Join(dir, dataLink)); err == nil && walk.IsDir(generation) {
		return generation, true
	}
	return dir, true
}

func (c *caSource) list(walk *pathwalk.Walk, dir string) (files []file, err error) {
	names, err := walk.List(dir)
	if len(names) > maxCAFiles {
		return nil, fmt.Errorf("is a directory of more than %d entries", maxCAFiles)
	}
	for _, name := range names {
		f := file{name: filepath.Join(c.name, name), path: filepath.Join(dir, name), limit: c.limit}
		if strings.HasSuffix(name, "~") {
			continue // An editor's backup would keep a CA that was just taken out.
		}
		if path, _ := walk.Resolve(f.path); !walk.IsDir(path) {
			files = append(files, f)
		}
	}
	return files, err
}

// read joins a directory into one bundle, so that a file that goes away gets
// the write grace of a bundle that gets shorter.
func (c *caSource) read(walk *pathwalk.Walk) (content provider.Content) {
	dir, isDir := c.directory(walk)
	if !isDir {
		return provider.Content{CAs: []provider.Blob{c.file.read(walk)}}
	}
	files, err := c.list(walk, dir)
	if err != nil {
		return provider.Content{CAs: []provider.Blob{c.failed(err)}}
	}
	previous := c.bundles
	c.bundles = make(map[string]bundle, len(files))
	var cas []*x509.Certificate
	var problems []error
	seen := map[string]bool{} // A hashed link repeats the file that it points to.
	for _, f := range files {
		b := previous[f.name].next(f.read(walk))
		c.bundles[f.name] = b
		for _, ca := range b.cas {
			if !seen[string(ca.Raw)] {
				seen[string(ca.Raw)], cas = true, append(cas, ca)
			}
		}
		switch {
		case b.err == nil:
			problems = append(problems, b.skipped...)
		case len(b.cas) > 0:
			content.CAs = append(content.CAs, provider.Blob{Name: f.name, Err: b.err})
		default:
			problems = append(problems, b.err) // It never held a CA, like a README.
		}
	}
	if len(problems) > maxCAWarnings {
		problems = append(problems[:maxCAWarnings], fmt.Errorf("%s: and %d more", c.name, len(problems)-maxCAWarnings))
	}
	if len(cas) == 0 {
		err := errors.Join(errNoCAs, errors.Join(problems...))
		return provider.Content{CAs: []provider.Blob{{Name: c.name, Err: &fs.PathError{Op: "read", Path: c.name, Err: err}}}}
	}
	content.CAs = append(content.CAs, provider.Blob{Name: c.name, Data: pemread.EncodeCertificates(cas...)})
	for _, problem := range problems {
		content.Warnings = append(content.Warnings, problem.Error())
	}
	return content
}

func (b bundle) next(blob provider.Blob) bundle {
	switch {
	case errors.Is(blob.Err, fs.ErrNotExist):
		return bundle{err: blob.Err} // A link that outlived its file is a removal.
	case blob.Err != nil:
		return bundle{cas: b.cas, err: blob.Err}
	case b.data != nil && bytes.Equal(b.data, blob.Data):
		return b
	}
	cas, skipped, err := pemread.Bundle(pemread.Input{Name: blob.Name, Data: blob.Data})
	if err != nil {
		return bundle{cas: b.cas, err: err}
	}
	lost := slices.DeleteFunc(slices.Clone(b.cas), func(ca *x509.Certificate) bool { return slices.ContainsFunc(cas, ca.Equal) })
	if i := slices.IndexFunc(skipped, func(err error) bool { return errors.Is(err, pemread.ErrDamaged) }); i >= 0 && len(lost) > 0 {
		return bundle{data: blob.Data, cas: append(cas, lost...), err: skipped[i]}
	}
	return bundle{data: blob.Data, cas: cas, skipped: skipped}
}
