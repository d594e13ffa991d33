package check

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/testing/testcerts"
)

func firstFinding(t *testing.T, args ...string) finding {
	t.Helper()
	r, _ := checkJSON(t, args...)
	require.NotEmpty(t, r.Entries[0].Findings)
	return r.Entries[0].Findings[0]
}

func TestTheFirstCureForStaleReplicasIsToRestartThem(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	leaked := testcerts.NewCA("leaked").Leaf(s.host)
	s.serve(leaked, s.ca.Leaf(s.host), leaked)
	f := firstFinding(t, s.install()...)
	require.Equal(t, trust.UnknownAuthority, f.Cause)
	require.Regexp(t, `^refresh or restart pod/hooks-0, pod/hooks-2\b.*add the signer's CA.*never`, f.Cure)

	// No replica shows that a restart would help.
	s = newScene(t)
	s.serve(testcerts.NewCA("new").Leaf(s.host))
	require.Regexp(t, `^add the signer's CA`, firstFinding(t, s.install()...).Cure)
}

func TestUnreadyPodsAreNamedWithTheCommandThatAsksWhy(t *testing.T) {
	t.Parallel()
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	crashing := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
	const describe = "kubectl describe pod hooks-0 -n NS"
	for name, test := range map[string]struct {
		probe *corev1.HTTPGetAction
		state corev1.ContainerState
		want  string
	}{
		"named port": {&corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromString("health")}, running, "kubectl get --raw /api/v1/namespaces/NS/pods/hooks-0:8081/proxy/readyz"},
		"HTTPS": {
			&corev1.HTTPGetAction{Path: "ready", Port: intstr.FromInt32(9440), Scheme: corev1.URISchemeHTTPS}, running,
			"kubectl get --raw /api/v1/namespaces/NS/pods/https:hooks-0:9440/proxy/ready",
		},
		"no probe":                    {nil, running, describe},
		"not running":                 {&corev1.HTTPGetAction{Path: "/readyz", Port: intstr.FromInt32(8081)}, crashing, describe},
		"a path that a shell expands": {&corev1.HTTPGetAction{Path: "/$(date)", Port: intstr.FromInt32(8081)}, running, describe},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			container := &s.pod.Spec.Containers[0]
			container.Ports = []corev1.ContainerPort{{Name: "health", ContainerPort: 8081}}
			if test.probe != nil {
				container.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: test.probe}}
			}
			s.addPod(false)
			s.addPod(false)
			var pod corev1.Pod
			require.NoError(t, s.Client.Get(t.Context(), client.ObjectKey{Namespace: s.namespace, Name: "hooks-0"}, &pod))
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: container.Name, State: test.state}}
			require.NoError(t, s.Client.Status().Update(t.Context(), &pod))
			args := s.install()

			want := strings.ReplaceAll(test.want, "NS", s.namespace)
			f := firstFinding(t, args...)
			require.EqualValues(t, "no-endpoint", f.Cause)
			require.Equal(t, []string{"pod/hooks-0", "pod/hooks-1"}, f.Endpoints)
			require.Equal(t, want, f.Command)
			table := check(t, args...).stdout
			require.Contains(t, table, "pod/hooks-0, pod/hooks-1: not ready")
			require.Contains(t, table, want+"\n", "the command is on one line")
		})
	}
}

func TestReadyPodsThatLackTheTargetPortAreNotCalledUnready(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.serveGood()
	s.slice.Ports = s.slice.Ports[:1] // The EndpointSlice controller leaves out a port name that no container has.
	f := firstFinding(t, s.install()...)
	require.Equal(t, []string{"pod/hooks-0"}, f.Endpoints)
	require.Contains(t, f.Problem, `no port "webhook"`)
	require.Empty(t, f.Command)
}

func TestAWrongTargetPortIsSaidOnce(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.ownedBy("ReplicaSet", "shop-5d4f")
	leaf := s.ca.Leaf(s.host)
	s.serve(leaf, leaf, leaf)
	s.slice.Ports[1].Port = ptr.To[int32](8443)
	args := s.install()
	for _, route := range []string{"--direct=false", "--direct"} {
		r, _ := checkJSON(t, append(args, route)...)
		require.Len(t, r.Entries[0].Findings, 1)
		f := r.Entries[0].Findings[0]
		require.Len(t, f.Endpoints, 3)
		require.Equal(t, "nothing listens on port 8443 of deployment/shop (connection refused)", f.Problem)
		require.Contains(t, f.Cure, "targetPort")
	}
}
