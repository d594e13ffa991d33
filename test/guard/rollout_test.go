package guard_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/test/internal/rig"
)

// releasedCommit is the last release, whose replicas share the record with ours during a rollout.
const releasedCommit = "c3d2a5a78d65"

// releasedPod starts a process of the released Guard with the files named first,
// and a server that serves whichever of issued that process chooses.
func (d *deployment) releasedPod(program string, issued map[string]testfs.Files, first string) (mount func(name string), stop func()) {
	t := d.t
	source, chosen := testfs.NewVolume(t.TempDir()), testfs.NewVolume(t.TempDir())
	mount = func(name string) { require.NoError(t, source.Write(issued[name])) }
	mount(first)
	kubeconfig, err := testcluster.WriteKubeconfig(d.config, t.TempDir())
	require.NoError(t, err)

	var log bytes.Buffer
	cmd := exec.Command(program, "-config", kubeconfig, "-webhook", d.Name, "-dir", filepath.Dir(source.Path(testfs.CertName)),
		"-settle", d.opts.Settle.String(), "-overlap", d.opts.Overlap.String())
	cmd.Stderr = &log
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for issuers := bufio.NewScanner(stdout); issuers.Scan(); {
			assert.NoError(t, chosen.Write(issued[issuers.Text()]))
		}
	}()
	end := sync.OnceFunc(func() {
		assert.NoError(t, stdin.Close())
		<-ended
		assert.NoError(t, cmd.Wait(), &log)
	})
	t.Cleanup(end)

	served, err := file.New(file.Options{Pairs: []file.Pair{{Cert: chosen.Path(testfs.CertName), Key: chosen.Path(testfs.KeyName)}}, AllowMissing: true})
	require.NoError(t, err)
	rig.Start(t, served.Start)
	leave := d.join(served)
	return mount, func() {
		leave()
		end()
	}
}

// awaitMark waits until the record does, or does not, mark ca as dropped.
func (s *scene) awaitMark(ca *testcerts.Cert, want bool) {
	s.t.Helper()
	rig.AwaitTrue(s.t, fmt.Sprintf("%s to be marked: %t", ca.X509.Subject, want), func() bool {
		var record struct {
			Servers []struct {
				CAs []struct{ SHA256, Dropped string }
			}
		}
		require.NoError(s.t, json.Unmarshal([]byte(s.webhooks(s.Name).Annotations[annotation]), &record))
		require.Len(s.t, record.Servers, 1, "all replicas keep the same list")
		for _, entry := range record.Servers[0].CAs {
			if entry.SHA256 == fmt.Sprintf("%x", sha256.Sum256(ca.X509.Raw)) {
				return (entry.Dropped != "") == want
			}
		}
		return false
	})
}

func TestRolloutBesideTheReleasedVersion(t *testing.T) {
	t.Parallel()
	suite.Cluster(t) // Skip before building.
	program := rig.BuildAt(t, releasedCommit)
	for _, ahead := range []string{"released", "new"} {
		t.Run("the "+ahead+" one is ahead", func(t *testing.T) {
			d := newDeployment(t)
			a, first := d.issue("a")
			_, second := d.issue("b")
			mountReleased, _ := d.releasedPod(program, map[string]testfs.Files{"a": first, "b": second}, "a")
			r := d.pod(first)

			if ahead == "released" {
				mountReleased("b")
				r.awaitKeepingA()
			} else {
				r.mount(second)
				r.awaitAKeptElsewhere()
			}
			// The replica that is behind keeps vetoing the removal of its CA.
			d.awaitMark(a, true)
			d.awaitMark(a, false)
			assert.Equal(t, "a b", names(d.bundle()))

			mountReleased("b")
			r.mount(second)
			d.awaitEnd("b", r)
		})
	}
	t.Run("there and back", func(t *testing.T) {
		d := newDeployment(t)
		issued := map[string]testfs.Files{}
		a, first := d.issue("a")
		b, second := d.issue("b")
		_, third := d.issue("c")
		issued["a"], issued["b"], issued["c"] = first, second, third

		// Each release finishes a change of CA that the other began.
		mountReleased, stopReleased := d.releasedPod(program, issued, "a")
		mountReleased("b")
		d.awaitMark(a, true)
		r := d.pod(second)
		stopReleased()
		d.awaitEnd("b", r)

		r.mount(third)
		d.awaitMark(b, true)
		d.releasedPod(program, issued, "c")
		r.stop()
		d.awaitEnd("c")
	})
}
