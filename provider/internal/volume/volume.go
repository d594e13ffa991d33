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
	// prefix tells our generations from anything else, also after a restart.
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
	for i := 0; err == nil && i < len(steps); i++ {
		err = steps[i]()
	}
	return err
}

// plan returns the steps that bring dir up to date. After each of them, readers
// find one whole generation, and a new plan can finish the work.
func plan(dir string, files []File) (steps []func() error, err error) {
	in := func(names ...string) string { return filepath.Join(dir, filepath.Join(names...)) }
	add := func(step func() error) { steps = append(steps, step) }
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var current string
	var generations, links []string
	for _, entry := range entries {
		name := entry.Name()
		switch target, _ := os.Readlink(in(name)); {
		case name == dataLink && strings.HasPrefix(target, prefix) && target == filepath.Base(target):
			current = target
		case entry.IsDir() && strings.HasPrefix(name, prefix):
			generations = append(generations, name)
		case target == filepath.Join(dataLink, name):
			links = append(links, name)
		case name == dataLink || has(files, name):
			return nil, fmt.Errorf("%s was not written by livecert: remove it, or use another directory", in(name))
		}
	}

	// Leftovers go first, or a lasting failure would pile them up.
	for _, generation := range generations {
		if generation != current {
			add(func() error { return os.RemoveAll(in(generation)) })
		}
	}
	// A new link leads nowhere until the swap, so it appears with the others.
	for _, f := range files {
		if !slices.Contains(links, f.Name) {
			add(func() error { return os.Symlink(filepath.Join(dataLink, f.Name), in(f.Name)) })
		}
	}
	if current == "" || !holds(in(current), files) {
		next := prefix + rand.Text()
		add(func() error { return mkdir(in(next)) })
		for _, f := range files {
			add(func() error { return create(in(next, f.Name), f) })
		}
		add(func() error { return os.Symlink(next, in(next, dataLink)) })
		add(func() error { flush(in(next)); return os.Rename(in(next, dataLink), in(dataLink)) })
		if current != "" {
			// Its removal is the event that readers who watch the files wait for.
			add(func() error { flush(dir); return os.RemoveAll(in(current)) })
		}
	}
	for _, name := range links {
		if !has(files, name) {
			add(func() error { return os.Remove(in(name)) })
		}
	}
	return steps, nil
}

func has(files []File, name string) bool {
	return slices.ContainsFunc(files, func(f File) bool { return f.Name == name })
}

// holds says whether a generation has exactly files.
func holds(generation string, files []File) bool {
	entries, _ := os.ReadDir(generation)
	return len(entries) == len(files) && !slices.ContainsFunc(files, func(f File) bool {
		path := filepath.Join(generation, f.Name)
		data, _ := os.ReadFile(path)
		info, err := os.Stat(path)
		return err != nil || info.Mode() != f.Mode || !bytes.Equal(data, f.Data)
	})
}

// mkdir overrides the umask, but keeps the setgid bit by which files get the pod's fsGroup.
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
	if d, err := os.Open(dir); err == nil {
		_, _ = d.Sync(), d.Close()
	}
}
