package fileset

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/internal/pathwalk"
)

// A file is one path of a Set.
type file struct {
	// name is the path as the user gave it, and path is its absolute form.
	name, path string
	// limit is the largest size that is read, in bytes.
	limit int64
}

func newFile(name string, limit int64) (file, error) {
	path, err := pathwalk.Anchor(name)
	if err != nil {
		return file{}, fmt.Errorf("cannot make %s absolute: %w", name, err)
	}
	return file{name: name, path: path, limit: limit}, nil
}

// read returns the content of f, or a blob with the error.
func (f file) read(walk *pathwalk.Walk) provider.Blob {
	path, err := walk.Resolve(f.path)
	if err != nil {
		return f.failed(err)
	}
	data, err := readRegular(path, f.limit)
	if err != nil {
		return f.failed(err)
	}
	return provider.Blob{Name: f.name, Data: data}
}

// failed returns the blob for err. The error names the user's path, because the
// resolved one changes with every generation of a volume.
func (f file) failed(err error) provider.Blob {
	var inner *fs.PathError
	if errors.As(err, &inner) {
		err = inner.Err
	}
	return provider.Blob{Name: f.name, Err: &fs.PathError{Op: "read", Path: f.name, Err: err}}
}

// readRegular is os.ReadFile for a path that may be anything, and of any size.
func readRegular(path string, limit int64) ([]byte, error) {
	// Look before opening, because opening a device can have effects.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if err := checkReadable(info, limit); err != nil {
		return nil, err
	}

	// The path may have become a FIFO since, and opening one would block.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err = f.Stat()
	if err != nil {
		return nil, err
	}
	if err := checkReadable(info, limit); err != nil {
		return nil, err
	}

	var data bytes.Buffer
	data.Grow(int(info.Size()) + bytes.MinRead)
	if _, err := data.ReadFrom(io.LimitReader(f, limit+1)); err != nil {
		return nil, err
	}
	if int64(data.Len()) > limit {
		return nil, tooLarge(limit)
	}
	return data.Bytes(), nil
}

func checkReadable(info fs.FileInfo, limit int64) error {
	switch {
	case !info.Mode().IsRegular():
		return fmt.Errorf("is a %s, not a regular file", describe(info.Mode()))
	case info.Size() > limit:
		return tooLarge(limit)
	default:
		return nil
	}
}

func describe(mode fs.FileMode) string {
	switch {
	case mode.IsDir():
		return "directory"
	case mode&fs.ModeNamedPipe != 0:
		return "FIFO (named pipe)"
	case mode&fs.ModeSocket != 0:
		return "socket"
	case mode&fs.ModeDevice != 0:
		return "device"
	default:
		return "special file"
	}
}

func tooLarge(limit int64) error {
	return fmt.Errorf("file is too large: the limit is %d MiB", limit>>20)
}
