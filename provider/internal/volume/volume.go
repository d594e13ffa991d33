// Package volume writes files as the kubelet does. Each name is a link through
// "..data" into a generation, so that one rename replaces them all.
package volume

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	dataLink = "..data"
	// prefix begins the name of every generation that this package writes. That tells
	// them from other directories, also after a restart.
	prefix = "..livecert-"
)

// A File is one name in a volume.
type File struct {
	Name string
	Data []byte
	Mode fs.FileMode
}

// Write makes files the content of dir. It touches no entry that it did not
// create, and changes nothing if dir is as it should be.
func Write(dir string, files []File) error {
	steps, err := plan(dir, files)
	if err != nil {
		return err
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// A layout is the entries of a directory that this package has written.
type layout struct {
	// current is the generation that dataLink leads to. It is empty if there is none.
	current     string
	generations []string
	// links are the visible names.
	links []string
}

// readLayout returns an error if another program's entry has a name that files need.
func readLayout(dir string, files []File) (layout, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return layout{}, err
	}
	var found layout
	for _, entry := range entries {
		name := entry.Name()
		path := filepath.Join(dir, name)
		target, _ := os.Readlink(path) // It is empty for anything but a link.
		switch {
		case name == dataLink && strings.HasPrefix(target, prefix) && target == filepath.Base(target):
			found.current = target
		case entry.IsDir() && strings.HasPrefix(name, prefix):
			found.generations = append(found.generations, name)
		case target == filepath.Join(dataLink, name):
			found.links = append(found.links, name)
		case name == dataLink || has(files, name):
			return layout{}, fmt.Errorf("%s was not written by livecert: remove it, or use another directory", path)
		}
	}
	return found, nil
}

// plan returns the steps that bring dir up to date. A crash can come after any of
// them: readers still find one whole generation, and a new plan can finish the work.
func plan(dir string, files []File) (steps []func() error, err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	found, err := readLayout(dir, files)
	if err != nil {
		return nil, err
	}
	inDir := func(name string) string { return filepath.Join(dir, name) }
	add := func(step func() error) { steps = append(steps, step) }

	// Leftover generations go first, or a lasting failure would pile them up.
	for _, generation := range found.generations {
		if generation != found.current {
			add(func() error { return os.RemoveAll(inDir(generation)) })
		}
	}
	// A new link leads nowhere until the swap, so its file appears with the others.
	for _, f := range files {
		if !slices.Contains(found.links, f.Name) {
			add(func() error { return os.Symlink(filepath.Join(dataLink, f.Name), inDir(f.Name)) })
		}
	}
	if found.current == "" || !holds(inDir(found.current), files) {
		steps = append(steps, planSwap(dir, found.current, files)...)
	}
	for _, name := range found.links {
		if !has(files, name) {
			add(func() error { return os.Remove(inDir(name)) })
		}
	}
	return steps, nil
}

// planSwap returns the steps that write files as a new generation, and put that in
// the place of current.
func planSwap(dir, current string, files []File) (steps []func() error) {
	add := func(step func() error) { steps = append(steps, step) }
	name := prefix + rand.Text()
	generation := filepath.Join(dir, name)
	add(func() error { return mkdir(generation) })
	for _, f := range files {
		add(func() error { return create(filepath.Join(generation, f.Name), f) })
	}

	// The new link is made inside the generation, so that a crash leaves nothing else behind.
	newLink := filepath.Join(generation, dataLink)
	add(func() error { return os.Symlink(name, newLink) })
	add(func() error {
		flush(generation)
		return os.Rename(newLink, filepath.Join(dir, dataLink))
	})
	if current != "" {
		// Readers that watch the files themselves hear of the swap only by this removal.
		add(func() error {
			flush(dir)
			return os.RemoveAll(filepath.Join(dir, current))
		})
	}
	return steps
}

func has(files []File, name string) bool {
	return slices.ContainsFunc(files, func(f File) bool { return f.Name == name })
}

// holds says whether a generation has exactly files.
func holds(generation string, files []File) bool {
	entries, err := os.ReadDir(generation)
	if err != nil || len(entries) != len(files) {
		return false
	}
	for _, f := range files {
		path := filepath.Join(generation, f.Name)
		info, err := os.Stat(path)
		if err != nil || info.Mode() != f.Mode {
			return false
		}
		data, _ := os.ReadFile(path) // A file that cannot be read counts as empty.
		if !bytes.Equal(data, f.Data) {
			return false
		}
	}
	return true
}

// mkdir makes a directory that everyone can enter, whatever the umask. It keeps the
// setgid bit, by which new files get the pod's fsGroup.
func mkdir(path string) error {
	if err := os.Mkdir(path, 0o755); err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return os.Chmod(path, 0o755|info.Mode()&fs.ModeSetgid)
}

// create writes f to a new file, with exactly its mode, and waits for the disk.
func create(path string, f File) error {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, f.Mode)
	if err != nil {
		return err
	}
	_, err = out.Write(f.Data)
	return errors.Join(err, out.Chmod(f.Mode), out.Sync(), out.Close())
}

// flush orders a directory's changes across a power cut, where the file system can.
func flush(dir string) {
	d, err := os.Open(dir)
	if err != nil {
		return
	}
	_ = d.Sync()
	_ = d.Close()
}
