package fileset

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/pathwalk"
)

const (
	// These stop a wrong path from having a whole data directory read.
	maxCAFiles       = 4096
	maxDirectorySize = 64 << 20
	// dataLink leads to the current generation of a kubelet volume.
	dataLink = "..data"

	caName  = "ca.crt"
	crlName = "ca.crl"
)

var errNoCAs = errors.New("is a directory with no CA certificate")

// A caSource is a CA bundle, or a directory of them.
type caSource struct {
	file
	// crlFiles are the places where the bundle's CRL may be, in order of preference.
	crlFiles []file
}

// newCASource expects a ca.crl beside a bundle that is named ca.crt, since that is
// how the keys of a Secret appear when it is mounted.
func newCASource(bundle file) *caSource {
	c := &caSource{file: bundle}
	dir, base := filepath.Split(bundle.path)
	if base != caName {
		return c
	}
	name := strings.TrimSuffix(bundle.name, caName) + crlName
	// The kubelet links a new key only after it has swapped the volume. Without a
	// look behind dataLink, a CA that arrives with its CRL would be trusted first.
	for _, path := range []string{crlName, filepath.Join(dataLink, crlName)} {
		c.crlFiles = append(c.crlFiles, file{name: name, path: dir + path, limit: bundle.limit})
	}
	return c
}

// files returns every file that a read may look at.
func (c *caSource) files(walk *pathwalk.Walk) []file {
	if dir, isDir := c.directory(walk); isDir {
		files, _ := c.list(walk, dir) // The read reports the error.
		return files
	}
	return append([]file{c.file}, c.crlFiles...)
}

// readBundle reads a bundle that is one file, with its CRL if there is one.
func (c *caSource) readBundle(walk *pathwalk.Walk) provider.Blob {
	bundle := c.file.read(walk)
	for _, f := range c.crlFiles {
		crl := f.read(walk)
		if errors.Is(crl.Err, fs.ErrNotExist) || errors.Is(crl.Err, syscall.ENOTDIR) {
			continue
		}
		// If neither can be read, the directory is at fault, and there may be no CRL at all.
		if crl.Err == nil || bundle.Err == nil {
			bundle.CRLs = []provider.Blob{crl}
		}
		break
	}
	return bundle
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

func (c *caSource) read(walk *pathwalk.Walk) provider.Blob {
	dir, isDir := c.directory(walk)
	if !isDir {
		return c.readBundle(walk)
	}
	files, err := c.list(walk, dir)
	if err != nil || len(files) == 0 {
		return c.failed(cmp.Or(err, errNoCAs))
	}
	blob, size := provider.Blob{Name: c.name}, 0
	for _, f := range files {
		read := f.read(walk)
		if size += len(read.Data); size > maxDirectorySize {
			return c.failed(fmt.Errorf("is a directory of more than %d MiB", maxDirectorySize>>20))
		}
		blob.Files = append(blob.Files, read)
	}
	return blob
}
