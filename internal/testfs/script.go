package testfs

import (
	"errors"
	"os"
	"path/filepath"
)

// A script is file operations below root, which stop at the first error. Names
// use forward slashes.
type script struct {
	root string
	// pause is called wherever a real tool could be seen half done.
	pause func()
	err   error
}

func (s *script) path(name string) string { return filepath.Join(s.root, filepath.FromSlash(name)) }

func (s *script) do(operation func() error) {
	if s.err == nil {
		s.err = operation()
	}
}

func (s *script) wait() {
	if s.err == nil {
		s.pause()
	}
}

func (s *script) mkdir(name string) {
	s.do(func() error { return os.MkdirAll(s.path(name), 0o755) })
}

// write truncates and rewrites name, pausing between the parts.
func (s *script) write(name string, parts ...[]byte) {
	s.mkdir(filepath.Dir(name))
	s.do(func() error {
		f, err := os.OpenFile(s.path(name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
		if err != nil {
			return err
		}
		for i, part := range parts {
			if i > 0 {
				s.pause()
			}
			_, err = f.Write(part)
			if err != nil {
				break
			}
		}
		return errors.Join(err, f.Close())
	})
}

func (s *script) writeAll(dir string, files Files) {
	s.mkdir(dir)
	for name, data := range files {
		s.write(dir+"/"+name, data)
	}
}

func (s *script) rename(from, to string) {
	s.do(func() error { return os.Rename(s.path(from), s.path(to)) })
}

// renameOver replaces name with a new file in one step.
func (s *script) renameOver(name string, data []byte) {
	s.write(name+".tmp", data)
	s.rename(name+".tmp", name)
}

// link creates or retargets the symbolic link name in one step.
func (s *script) link(target, name string) {
	s.mkdir(filepath.Dir(name))
	s.do(func() error { return os.Symlink(filepath.FromSlash(target), s.path(name+"_tmp")) })
	s.rename(name+"_tmp", name)
}

func (s *script) hardLink(existing, name string) {
	s.mkdir(filepath.Dir(name))
	s.do(func() error { return os.Link(s.path(existing), s.path(name)) })
}

func (s *script) remove(name string) {
	s.do(func() error { return os.RemoveAll(s.path(name)) })
}
