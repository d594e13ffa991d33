package rotator_test

import (
	"bytes"
	"context"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/livecert/livecert/internal/testing/conformance"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/provider/file"
	"github.com/livecert/livecert/rotator"
	"github.com/livecert/livecert/test/internal/rig"
)

// A releasedReplica is a process of the released rotator, whose certificate a
// server of the fleet serves.
type releasedReplica struct {
	provider.CertificateProvider
	// heldIn is the phase in which its writes to the Secret are refused, if any.
	heldIn atomic.Value
}

func (s *scene) startReleased(program string) *releasedReplica {
	s.t.Helper()
	r := &releasedReplica{}
	proxy, err := testcluster.NewProxy(s.config)
	require.NoError(s.t, err)
	s.t.Cleanup(proxy.Close)
	proxy.Intercept(func(ctx context.Context, request testcluster.Request) *metav1.Status {
		if request.IsWrite() && request.Resource == "secrets" {
			if secret, err := s.cluster.Clientset.CoreV1().Secrets(s.ns).Get(ctx, secretName, metav1.GetOptions{}); err == nil && phaseOf(secret) == r.heldIn.Load() {
				return ptr.To(forbidden("held by the test"))
			}
		}
		return nil
	})

	path := filepath.Join(s.t.TempDir(), "served.pem")
	var output bytes.Buffer
	cmd := exec.Command(program)
	cmd.Stderr = &output
	stdin, err := cmd.StdinPipe()
	require.NoError(s.t, err)
	require.NoError(s.t, cmd.Start())
	s.t.Cleanup(func() {
		assert.NoError(s.t, stdin.Close())
		assert.NoError(s.t, cmd.Wait(), &output)
	})
	require.NoError(s.t, json.NewEncoder(stdin).Encode(map[string]any{
		"Host": proxy.Config.Host, "CAData": proxy.Config.CAData, "Output": path, "Webhook": s.ns,
		"Secret": s.options.Secret, "Service": s.options.Service, "Settle": settle, "Overlap": overlap,
	}))

	r.CertificateProvider, err = file.New(file.Options{Pairs: []file.Pair{{Cert: path, Key: path}}, AllowMissing: true})
	require.NoError(s.t, err)
	conformance.Start(s.t, r)
	_, err = s.fleet.Add(r, nil)
	require.NoError(s.t, err)
	s.awaitReady(r)
	return r
}

// The rollout goes from the last release to this code and back. In each phase of a
// rotation, one side takes over the Secret as the other left it.
func TestRolloutBesideTheLastReleaseAndBack(t *testing.T) {
	t.Parallel()
	suite.Cluster(t) // Skip before building.
	program := rig.BuildAt(t, "c3d2a5a78d65")
	for _, phase := range []provider.Phase{provider.PhaseSteady, provider.PhaseStaged, provider.PhasePromoted} {
		t.Run(string(phase), func(t *testing.T) {
			s := parallelScene(t)
			// An adopted CA that goes into a shared bundle gives the Secret a ledger.
			root := testcerts.NewCA("company root")
			s.inherit(root)
			s.withTrustMap()
			released := s.startReleased(program)
			s.admit()
			await(t, "a ledger", func() bool { return s.secret().Data["livecert-ledger.json"] != nil })
			released.heldIn.Store(phase)
			s.request(rotator.RotateAnnotation)
			await(t, "the phase", func() bool { return phaseOf(s.secret()) == phase })

			// Our replica ends the rotation, and the released one follows.
			ours := s.startReady(1)
			s.awaitReplaced(root.X509)
			await(t, "the ConfigMap to lose the root", func() bool { return !holds(s.trusted(), root.X509) })
			await(t, "the released replica to follow", func() bool { return leaf(released).CheckSignatureFrom(s.signer()) == nil })

			// Our replica takes the next rotation as far as that phase, and is rolled back.
			released.heldIn.Store(provider.PhaseSteady)
			s.freezeIn(func() provider.Phase { return phase })
			second := s.request(rotator.RotateAnnotation)
			await(t, "the phase", func() bool { return phaseOf(s.secret()) == phase })
			released.heldIn.Store(provider.Phase(""))
			rolledBack := s.startReleased(program)
			ours.stop()
			s.awaitReplaced(second)
			await(t, "the rollback to follow", func() bool { return leaf(rolledBack).CheckSignatureFrom(s.signer()) == nil })

			s.requireNoFailure(3)
			for _, event := range s.events() {
				assert.NotContains(t, []string{"Restored", "SecretLost", "SecretRefused", "WriteFight"}, event.Reason, event.Message)
			}
		})
	}
}
