package testcluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// ErrNoAssets means that nobody has fetched the control plane's binaries.
var ErrNoAssets = errors.New("no kube-apiserver and etcd: run hack/envtest.sh once, or set KUBEBUILDER_ASSETS")

// Assets returns the directory that holds kube-apiserver and etcd:
// KUBEBUILDER_ASSETS if it is set, or else where hack/envtest.sh put them.
// It fetches nothing.
func Assets() (string, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		if err := checkAssets(dir); err != nil {
			return "", fmt.Errorf("KUBEBUILDER_ASSETS: %w", err)
		}
		return filepath.Abs(dir)
	}
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for {
		if cached := filepath.Join(dir, ".cache", "envtest", "bin"); checkAssets(cached) == nil {
			return cached, nil
		}
		if isCheckoutRoot(dir) || dir == filepath.Dir(dir) {
			return "", ErrNoAssets
		}
		dir = filepath.Dir(dir)
	}
}

// isCheckoutRoot does not look for go.mod, since nested modules have one too.
func isCheckoutRoot(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "hack", "envtest.sh"))
	return err == nil
}

func checkAssets(dir string) error {
	for _, name := range []string{"kube-apiserver", "etcd"} {
		if _, err := exec.LookPath(dir + string(filepath.Separator) + name); err != nil {
			return err
		}
	}
	return nil
}
