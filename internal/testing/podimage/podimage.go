// Package podimage puts Go programs into a container image and loads it into a
// cluster. It needs neither Docker nor a registry.
package podimage

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// A Program is a main package, which the image holds as /Name.
type Program struct {
	Name, Package string
	// Flags are added to go build.
	Flags []string
}

// Load builds an image of the programs for this machine's architecture, with the
// first as its entrypoint. It then runs the shell command in $LOAD_IMAGE with
// the path of the image's archive as its last argument.
func Load(ctx context.Context, tag string, programs ...Program) error {
	loader := os.Getenv("LOAD_IMAGE")
	if loader == "" {
		return errors.New("set LOAD_IMAGE to a command that loads an image archive, such as 'kind load image-archive'")
	}
	dir, err := os.MkdirTemp("", "livecert-image-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	var binaries []file
	for _, program := range programs {
		binary, err := compile(ctx, program, dir)
		if err != nil {
			return err
		}
		binaries = append(binaries, binary)
	}
	image, err := imageArchive(tag, binaries)
	if err != nil {
		return fmt.Errorf("pack the image: %w", err)
	}
	path := filepath.Join(dir, "image.tar")
	if err := os.WriteFile(path, image, 0o600); err != nil {
		return err
	}
	output, err := exec.CommandContext(ctx, "sh", "-c", loader+` "$1"`, "sh", path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("load the image with LOAD_IMAGE=%q: %w\n%s", loader, err, output)
	}
	return nil
}

type file struct {
	name    string
	content []byte
}

// compile links statically, because the image has no C library.
func compile(ctx context.Context, program Program, dir string) (file, error) {
	path := filepath.Join(dir, program.Name)
	build := exec.CommandContext(ctx, "go", "build", "-ldflags=-s -w", "-o", path)
	build.Args = append(build.Args, program.Flags...)
	build.Args = append(build.Args, program.Package)
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+runtime.GOARCH)
	if output, err := build.CombinedOutput(); err != nil {
		return file{}, fmt.Errorf("build %s: %w\n%s", program.Package, err, output)
	}
	content, err := os.ReadFile(path)
	return file{program.Name, content}, err
}

const (
	configFormat = `{
	"os": "linux",
	"architecture": %q,
	"config": {"User": "65532:65532", "Entrypoint": [%q]},
	"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}
}`
	manifestFormat = `[{"RepoTags": [%q], "Config": "config.json", "Layers": ["layer.tar"]}]`
)

// imageArchive returns an image of one layer, in the format of docker save.
func imageArchive(tag string, binaries []file) ([]byte, error) {
	layer, err := archive(binaries...)
	if err != nil {
		return nil, err
	}
	entrypoint := "/" + binaries[0].name
	return archive(
		file{"manifest.json", fmt.Appendf(nil, manifestFormat, tag)},
		file{"config.json", fmt.Appendf(nil, configFormat, runtime.GOARCH, entrypoint, sha256.Sum256(layer))},
		file{"layer.tar", layer},
	)
}

func archive(files ...file) ([]byte, error) {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, f := range files {
		if err := writer.WriteHeader(&tar.Header{Name: f.name, Mode: 0o755, Size: int64(len(f.content))}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return out.Bytes(), err
}
