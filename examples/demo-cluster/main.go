// Command demo-cluster starts a local API server and three replicas of a webhook,
// rotates their CA under load with the livecert command, and counts the failures.
// It exits with status 1 if a request failed or the CA did not change.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/livecert/livecert/internal/testing/testcluster"
)

func main() {
	rotations := flag.Int("rotations", 2, "how many times to replace the CA")
	replicas := flag.Int("replicas", 3, "how many webhook servers to run")
	flag.Parse()
	// net/http would log the probes that tell when a replica listens.
	log.SetOutput(io.Discard)
	ctrllog.SetLogger(logr.Discard())
	if err := run(*replicas, *rotations); err != nil {
		fmt.Fprintln(os.Stderr, "FAILED:", err)
		os.Exit(1)
	}
}

func run(replicas, rotations int) (err error) {
	if replicas < 1 || rotations < 1 {
		return fmt.Errorf("-replicas is %d and -rotations is %d, but both must be at least 1", replicas, rotations)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "livecert-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	fmt.Println("Building the livecert command")
	build := exec.CommandContext(ctx, "go", "build", "-o", dir, "github.com/livecert/livecert/cmd/livecert")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the command: %w\n%s", err, output)
	}
	fmt.Println("Starting kube-apiserver and etcd on loopback")
	cluster, err := testcluster.Start()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	kubeconfig, err := testcluster.WriteKubeconfig(cluster.Config, dir)
	if err != nil {
		return err
	}
	d := &demo{cluster: cluster, command: filepath.Join(dir, "livecert"), kubeconfig: kubeconfig}
	return d.run(ctx, replicas, rotations)
}
