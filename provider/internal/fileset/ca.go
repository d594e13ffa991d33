package fileset

import (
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
	// These limits stop a wrong path from having a whole data directory read.
	maxCAFiles       = 4096
	maxDirectorySize = 64 << 20
	// dataLink leads to the current generation of a kubelet volume.
	dataLink = "..data"

	caName  = "ca.crt"
	crlName = "ca.crl"
)

var errNoCAs = errors.New("is a directory with no CA certificate")

// caFiles are a CA bundle with its CRL, or a directory of bundles.
type caFiles struct {
	file
	// crlFiles are the places where the bundle's CRL may be, in order of preference.
	crlFiles []file
}

// newCAFiles expects a ca.crl beside a bundle that is named ca.crt, since that is
// how the keys of a Secret appear when it is mounted.
func newCAFiles(bundle file) *caFiles {
	c := &caFiles{file: bundle}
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
func (c *caFiles) files(walk *pathwalk.Walk) []file {
	if dir, isDir := c.directory(walk); isDir {
		files, _ := c.list(walk, dir) // The read reports the error.
		return files
	}
	return append([]file{c.file}, c.crlFiles...)
}

// readBundle reads a bundle that is one file, with its CRL if there is one.
func (c *caFiles) readBundle(walk *pathwalk.Walk) provider.Blob {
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
func (c *caFiles) directory(walk *pathwalk.Walk) (dir string, isDir bool) {
	dir, err := walk.Resolve(c.path)
	if err != nil || !walk.IsDir(dir) {
		return "", false
	}
	generation, err := walk.Resolve(filepath.Join(dir, dataLink))
	if err == nil && walk.IsDir(generation) {
		return generation, true
	}
	return dir, true
}

// list returns the files in dir that may be bundles.
func (c *caFiles) list(walk *pathwalk.Walk, dir string) (files []file, err error) {
	names, err := walk.List(dir)
	if len(names) > maxCAFiles {
		return nil, fmt.Errorf("is a directory of more than %d entries", maxCAFiles)
	}
	for _, name := range names {
		if strings.HasSuffix(name, "~") {
			continue // An editor's backup would keep a CA that was just taken out.
		}
		f := file{name: filepath.Join(c.name, name), path: filepath.Join(dir, name), limit: c.limit}
		resolved, _ := walk.Resolve(f.path) // The read reports the error.
		if !walk.IsDir(resolved) {
			files = append(files, f)
		}
	}
	return files, err
}

// read returns the bundle or the directory as one blob.
func (c *caFiles) read(walk *pathwalk.Walk) provider.Blob {
	if dir, isDir := c.directory(walk); isDir {
		return c.readDirectory(walk, dir)
	}
	return c.readBundle(walk)
}

func (c *caFiles) readDirectory(walk *pathwalk.Walk, dir string) provider.Blob {
	files, err := c.list(walk, dir)
	if err != nil {
		return c.failed(err)
	}
	if len(files) == 0 {
		return c.failed(errNoCAs)
	}
	directory := provider.Blob{Name: c.name}
	size := 0
	for _, f := range files {
		blob := f.read(walk)
		size += len(blob.Data)
		if size > maxDirectorySize {
			return c.failed(fmt.Errorf("is a directory of more than %d MiB", maxDirectorySize>>20))
		}
		directory.Files = append(directory.Files, blob)
	}
	return directory
}
