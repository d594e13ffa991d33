// Package testfs replaces certificate files in the ways that real tools do. It
// needs no testing.T, so demos and benchmarks can use it too.
package testfs

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/livecert/livecert/internal/testing/testcerts"
)

// The names of the files in a volume of a TLS Secret.
const (
	CertName = "tls.crt"
	KeyName  = "tls.key"
	CAName   = "ca.crt"
)

const dataLink = "..data"

// Files maps the names in one directory to their content.
type Files map[string][]byte

// PairFiles returns the chain and key of cert, as CertName and KeyName.
func PairFiles(cert *testcerts.Cert) Files {
	return Files{CertName: cert.CertPEM(), KeyName: cert.KeyPEM()}
}

// A Volume is a directory that is updated as the kubelet updates a Secret's.
// It is not safe for concurrent use.
type Volume struct {
	dir        string
	generation string
	serial     int
	files      Files
}

// NewVolume returns a volume in dir, which the first Write creates.
func NewVolume(dir string) *Volume { return &Volume{dir: dir} }

// Path returns the path through which a pod reads the file name.
func (v *Volume) Path(name string) string { return filepath.Join(v.dir, name) }

// Write makes files the volume's content. The same content changes nothing.
func (v *Volume) Write(files Files) error { return v.write(files, func() {}) }

func (v *Volume) write(files Files, pause func()) error {
	if v.generation != "" && maps.EqualFunc(files, v.files, bytes.Equal) {
		return nil
	}
	v.serial++
	generation := fmt.Sprintf("..%s.%d", time.Now().UTC().Format("2006_01_02_15_04_05"), v.serial)
	s := &script{root: v.dir, pause: pause}
	s.writeAll(generation, files)
	if runtime.GOOS == "windows" {
		s.remove(dataLink) // Windows cannot rename over a link to a directory.
	}
	s.link(generation, dataLink)
	s.wait()
	for name := range files {
		if _, visible := v.files[name]; !visible {
			s.do(func() error { return os.Symlink(filepath.Join(dataLink, name), v.Path(name)) })
			s.wait()
		}
	}
	for name := range v.files {
		if _, kept := files[name]; !kept {
			s.remove(name)
		}
	}
	if v.generation != "" {
		s.remove(v.generation)
	}
	if s.err == nil {
		v.generation = generation
		v.files = maps.Clone(files)
	}
	return s.err
}
