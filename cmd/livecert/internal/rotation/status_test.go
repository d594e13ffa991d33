package rotation

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/pki/pemread"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
	"github.com/livecert/livecert/provider"
)

func (r report) roles() (roles []string) {
	for _, c := range r.Certificates {
		roles = append(roles, c.Role)
	}
	return roles
}

func (s *scene) requireNoKey(output string) {
	for name, data := range s.secret(theSecret).Data {
		if strings.HasSuffix(name, ".key") {
			require.NotContains(s.t, output, strings.Split(string(data), "\n")[2])
			require.NotContains(s.t, output, base64.StdEncoding.EncodeToString(data)[120:160])
		}
	}
}

func TestStatusAtRest(t *testing.T) {
	s := newScene(t, time.Minute, 5*time.Hour)
	began := time.Now().Truncate(time.Second)
	s.replica(s.cluster.Config)
	r := s.awaitStatus(func(r report) bool { return len(r.Events) >= 3 })

	require.Equal(t, "ok", r.Status)
	require.Equal(t, provider.PhaseSteady, r.Phase)
	require.WithinRange(t, r.Since, began, time.Now())
	require.Equal(t, []string{"1m0s", "5h0m0s"}, []string{r.Settle, r.Overlap})
	require.Equal(t, []string{"signer", "leaf"}, r.roles())
	ca := pemread.Salvage(s.secret(theSecret).Data["ca.crt"])[0]
	require.Equal(t, fmt.Sprintf("%x", sha256.Sum256(ca.Raw)), r.Certificates[0].SHA256)
	require.Equal(t, ca.NotAfter, r.Certificates[0].NotAfter)
	require.Equal(t, []step{{Step: renew, At: r.Since.Add(20 * 24 * time.Hour)}, {Step: stage, At: r.Since.Add(365 * 16 * time.Hour)}}, r.Next)
	require.Equal(t, []targetState{{Object: s.hooks()}, {Object: s.configMap()}}, r.Targets)
	require.True(t, slices.ContainsFunc(r.Events, func(e event) bool { return e.Reason == "CACreated" }))

	out := s.start("status secret/" + theSecret)
	text := out.exits(command.ExitOK)
	for _, want := range []string{"Phase: steady since", "renew the certificate at", "signer " + r.Certificates[0].SHA256[:16], "current " + s.hooks(), "CACreated", "Status: ok"} {
		require.Contains(t, text, want)
	}
	for line := range strings.Lines(out.raw()) {
		require.LessOrEqual(t, len(line), command.Width+1)
	}
	require.Regexp(t, `(?m)^signer .* "livecert CA 1 \w+ \w+"$`, out.raw(), "the name fits in its row")
	s.requireNoKey(out.raw() + command.JSON(r))

	s.ahead.Store(int64(21 * 24 * time.Hour))
	require.Contains(t, s.start("status "+theSecret).exits(command.ExitProblem), "overdue: the rotator was to renew the certificate")
}

func TestStatusGoesByTheReplicasOwnWaits(t *testing.T) {
	s := newScene(t, brief, 24*time.Hour)
	s.replica(s.cluster.Config)
	s.start("rotate " + theSecret).exits(command.ExitOK)
	r := s.awaitStatus(func(r report) bool { return r.Phase == provider.PhasePromoted })
	require.Equal(t, []string{"signer", "previous", "cross", "leaf"}, r.roles())
	require.Equal(t, prune, r.Next[0].Step)
	require.Equal(t, r.Since.Add(24*time.Hour), r.Next[0].At)

	require.Contains(t, s.start("rotate "+theSecret).exits(command.ExitOK), "queued")
	s.ahead.Store(int64(12 * time.Hour)) // Long overdue by the default Overlap.
	require.Contains(t, s.start("status "+theSecret).exits(command.ExitOK), "starts when the rotation in progress has ended")
	s.ahead.Store(int64(73 * time.Hour))
	require.Contains(t, s.start("status "+theSecret).exits(command.ExitProblem), "overdue: the rotator was to prune the old CA")
}

func TestStatusShowsAStuckEmergency(t *testing.T) {
	s := newScene(t, brief, time.Hour)
	s.install()
	s.start("rotate --emergency " + theSecret).exits(command.ExitOK)
	s.ahead.Store(int64(2 * time.Minute))
	text := s.start("status " + theSecret).exits(command.ExitProblem)
	require.Contains(t, text, "waits for a replica to take up the request")
	require.Contains(t, text, "Request: livecert/rotate-emergency=")

	// This replica may not patch the webhook configuration.
	s.ahead.Store(0)
	s.replica(s.user([]rbacv1.PolicyRule{allow("*", "*")}, []rbacv1.PolicyRule{allow("validatingwebhookconfigurations", "get", "list", "watch")}))
	r := s.awaitStatus(func(r report) bool {
		return r.Phase == provider.PhaseStaged && len(r.behind()) == 1 && len(r.Next[0].WaitsFor) >= 3
	})
	require.True(t, r.Emergency)
	require.Empty(t, r.Requests)
	require.Equal(t, "problem", r.Status)
	require.Equal(t, []string{"signer", "next", "leaf"}, r.roles())
	require.Equal(t, targetState{Object: s.hooks(), Behind: true, Lacks: []string{r.Certificates[1].SHA256}}, r.Targets[0])
	require.Contains(t, r.Next[0].WaitsFor[1], s.hooks())
	require.Contains(t, r.Next[0].WaitsFor[2], "a replica reported")
	s.requireNoKey(s.start("status "+theSecret).exits(command.ExitProblem) + command.JSON(r))
}

func TestStatusFindsBundlesThatWereWipedOrPutBack(t *testing.T) {
	s := newScene(t, brief, brief)
	stop := s.replica(s.cluster.Config)
	old := s.secret(theSecret).Data["ca.crt"]
	retired := s.status().Certificates[0].SHA256
	s.start("rotate --wait " + theSecret).exits(command.ExitOK)
	stop()
	signer := s.status().Certificates[0].SHA256

	s.setBundle(nil)
	require.Equal(t, targetState{Object: s.hooks(), Behind: true, Lacks: []string{signer}}, s.status().Targets[0])
	s.setBundle(slices.Concat(old, s.secret(theSecret).Data["ca.crt"]))
	require.Equal(t, targetState{Object: s.hooks(), Behind: true, Keeps: []string{retired}}, s.status().Targets[0])
	require.Contains(t, s.start("status "+theSecret).exits(command.ExitProblem), "still trusts the retired")
}

func TestStatusLooksInOtherNamespacesIfAsked(t *testing.T) {
	s := newScene(t, brief, brief)
	other, err := s.cluster.Namespace(t.Context())
	require.NoError(t, err)
	configMap := &corev1.ConfigMap{ObjectMeta: s.meta("far")}
	configMap.Namespace = other
	s.create(configMap)
	s.options.Targets = append(s.options.Targets, cabundle.ConfigMap(other, "far", "ca.crt"))
	s.install()
	require.NotContains(t, s.start("status "+theSecret).exits(command.ExitOK), "current ConfigMap/"+other)
	require.Contains(t, s.start("status -A "+theSecret).exits(command.ExitOK), "current ConfigMap/"+other)
}

func TestAnAdoptedCAThatOthersRelyOnIsNoConcern(t *testing.T) {
	s := newScene(t, brief, brief)
	ca := testcerts.NewCA("company\x1b[2J\nStatus: ok")
	s.create(&corev1.Secret{ObjectMeta: s.meta(theSecret), Data: map[string][]byte{"ca.crt": testcerts.Bundle(ca), "ca.key": ca.KeyPEM()}})
	s.patchSecret(`{"metadata":{"annotations":{"livecert/take-over":"true"}}}`)
	shared := &corev1.ConfigMap{ObjectMeta: s.meta("trust"), Data: map[string]string{"ca.crt": string(ca.CertPEM())}}
	require.NoError(t, s.cluster.Client.Update(t.Context(), shared))
	foreign := testcluster.ValidatingWebhook(s.namespace, "other", 443, testcerts.Bundle(ca))
	foreign.Name = s.namespace + "-other"
	foreign.Webhooks[0].Rules[0].APIGroups = []string{unusedGroup}
	s.create(foreign)
	s.replica(s.cluster.Config)

	out := s.start("status " + theSecret)
	require.NotContains(t, out.exits(command.ExitOK), foreign.Name)
	require.Contains(t, out.raw(), `"company\x1b[2J\nStatus: ok"`)
	done := s.start("rotate --wait " + theSecret).exits(command.ExitOK)
	require.Regexp(t, `the old CA "company.* is still in .*ValidatingWebhookConfiguration/`+foreign.Name+", "+s.configMap(), done)
	require.NoError(t, s.cluster.Client.Get(t.Context(), client.ObjectKeyFromObject(shared), shared))
	require.Contains(t, shared.Data["ca.crt"], string(ca.CertPEM()))
	require.Equal(t, "ok", s.status().Status)
}

func TestStatusReportsUnknownAnnotationsAndDamage(t *testing.T) {
	s := newScene(t, brief, brief)
	s.install()
	s.patchSecret(`{"metadata":{"annotations":{"livecert/emergency-rotate":"1","livecert/schedule":null}}}`)
	require.Equal(t, []string{"livecert/emergency-rotate"}, s.status().UnknownAnnotations)
	text := s.start("status " + theSecret).exits(command.ExitOK)
	require.Contains(t, text, `"livecert/emergency-rotate" is unknown`)
	require.Contains(t, text, "Settle 10s, Overlap 1h0m0s (the defaults")

	s.patchSecret(`{"data":{"tls.crt":""}}`)
	require.Contains(t, s.start("status "+theSecret).exits(command.ExitProblem), "tls.crt and tls.key are missing")
	s.patchSecret(`{"data":{"ca.key":null}}`)
	require.Contains(t, s.start("status "+theSecret).exits(command.ExitProblem), "is damaged")
}

func TestStatusSaysWhatItMayNotRead(t *testing.T) {
	s := newScene(t, brief, brief)
	s.install()
	s.actAs(s.user([]rbacv1.PolicyRule{allow("secrets", "get")}, nil))
	r := s.status()
	require.Equal(t, "unchecked", r.Status)
	require.Equal(t, provider.PhaseSteady, r.Phase)
	require.Len(t, r.Unchecked, 6, "Gatekeeper is not installed, so its Providers are not missed")
}
