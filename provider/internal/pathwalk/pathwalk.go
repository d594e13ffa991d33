// Package pathwalk resolves symbolic links one step at a time and remembers
// each step. Paths resolved by one Walk therefore agree on where every link
// points, which keeps the files of a kubelet volume in one generation. The steps
// are also exactly the places where a change could alter the result.
package pathwalk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
)

// maxLinks is Linux's limit for one path.
const maxLinks = 40

const (
	separator = string(filepath.Separator)
	// nameSeparator joins the names of a listing. No name can contain it.
	nameSeparator = "/"
)

// ErrLoop means that a path never resolves.
var ErrLoop = errors.New("too many levels of symbolic links (is there a loop?)")

// A Step is one directory entry that a walk looked at, or a directory's listing.
type Step struct {
	// Path has no links in its directory part. A listing's ends in a separator.
	Path string
	// Info is from Lstat. It is nil if Err is set, and for a listing.
	Info fs.FileInfo
	// Target is where a link points, or the names in a listing.
	Target string
	// Err says why the entry could not be examined, or the directory listed.
	Err error
}

// IsLink says whether s is a symbolic link.
func (s Step) IsLink() bool { return s.Info != nil && s.Target != "" }

// A Walk resolves paths. The zero value is ready to use.
type Walk struct {
	// OnStep, if set, gets each entry that a path leads through, after its
	// directory, and again for every other path that does.
	OnStep func(Step)

	seen map[string]Step
}

// Anchor makes path absolute. It does not clean it, because "link/.." is not ".".
func Anchor(path string) (string, error) {
	if runtime.GOOS == "windows" {
		return filepath.Abs(path)
	}
	if filepath.IsAbs(path) {
		return path, nil
	}
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	dir, err = filepath.EvalSymlinks(dir)
	if err != nil {
		return "", err
	}
	return dir + separator + path, nil
}

// Resolve returns what the absolute path refers to.
func (w *Walk) Resolve(path string) (string, error) {
	current, rest := splitRoot(path, "")
	links := 0
	for rest != "" {
		// The separator after the name stays in rest, because "name/" must be a directory.
		rest = strings.TrimLeft(rest, separator)
		name, _, _ := strings.Cut(rest, separator)
		rest = rest[len(name):]
		switch name {
		case "", ".":
			continue
		case "..":
			current = filepath.Dir(current)
			continue
		}
		next := filepath.Join(current, name)
		if next == "/proc" {
			// A link such as /proc/self/fd/3 does not lead to the path that Readlink
			// gives, so the rest is left to the kernel.
			return next + rest, nil
		}
		step := w.visit(next, lookAt)
		switch {
		case step.Err != nil:
			return "", step.Err
		case step.Info.Mode().IsRegular() && rest != "":
			return "", syscall.ENOTDIR
		case step.Target == "":
			current = next
		case links == maxLinks:
			return "", ErrLoop
		default:
			links++
			current, rest = splitRoot(step.Target+rest, current)
		}
	}
	return current, nil
}

// List returns the names in dir, which Resolve returned, except hidden ones.
func (w *Walk) List(dir string) ([]string, error) {
	step := w.visit(strings.TrimSuffix(dir, separator)+separator, list)
	if step.Target == "" {
		return nil, step.Err
	}
	return strings.Split(step.Target, nameSeparator), step.Err
}

// IsDir says whether Resolve found a directory at path, which it returned.
func (w *Walk) IsDir(path string) bool {
	info := w.seen[path].Info
	return info != nil && info.IsDir()
}

// Contradicts says whether link, a step of an earlier walk, points elsewhere in this one.
func (w *Walk) Contradicts(link Step) bool {
	step, seen := w.seen[link.Path]
	return seen && step.Target != link.Target
}

// LinksMoved says whether any link now points elsewhere than when it was followed.
func (w *Walk) LinksMoved() bool {
	for _, step := range w.seen {
		if !step.IsLink() {
			continue
		}
		if target, _ := os.Readlink(step.Path); target != step.Target {
			return true
		}
	}
	return false
}

// visit returns the step for path. It calls look only the first time for each path.
func (w *Walk) visit(path string, look func(string) Step) Step {
	step, seen := w.seen[path]
	if !seen {
		if w.seen == nil {
			w.seen = map[string]Step{}
		}
		step = look(path)
		w.seen[path] = step
	}
	if w.OnStep != nil {
		w.OnStep(step)
	}
	return step
}

// lookAt returns the step for one directory entry.
func lookAt(path string) Step {
	info, err := os.Lstat(path)
	if err != nil {
		return Step{Path: path, Err: err}
	}
	if info.Mode()&fs.ModeSymlink == 0 {
		return Step{Path: path, Info: info}
	}
	target, err := os.Readlink(path)
	if err != nil {
		return Step{Path: path, Err: err}
	}
	return Step{Path: path, Info: info, Target: target}
}

// list returns the step for the listing of a directory.
func list(dir string) Step {
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return Step{Path: dir, Target: strings.Join(names, nameSeparator), Err: err}
}

// splitRoot returns the directory that path starts from, and the remainder. A
// relative path starts from dir.
func splitRoot(path, dir string) (root, rest string) {
	path = filepath.FromSlash(path)
	volume := filepath.VolumeName(path)
	rest = path[len(volume):]
	if !strings.HasPrefix(rest, separator) {
		return dir, path
	}
	if volume == "" {
		volume = filepath.VolumeName(dir)
	}
	return volume + separator, rest
}
