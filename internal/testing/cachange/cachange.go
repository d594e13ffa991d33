// Package cachange changes a webhook's CA again and again, as an outside issuer
// would, while real API servers call three replicas with a handshake per call.
package cachange

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/internal/testing/testcluster"
)

const (
	// Changes is how many times a run changes the CA.
	Changes = 20
	// MaxLate is the longest that the injector takes.
	MaxLate = 3 * time.Second

	replicas  = 3
	service   = "webhook"
	callPause = 25 * time.Millisecond
)

// An Injector is the tool that writes the CA to the webhook configuration.
type Injector int

// The injectors.
const (
	// Outside leaves it to the replicas, or to cert-manager's cainjector, for
	// which the objects are annotated.
	Outside Injector = iota
	// Adds puts the new CA beside the one before it.
	Adds
	// Replaces leaves only the new CA.
	Replaces
)

// A Setup describes a run.
type Setup struct {
	Cluster *testcluster.Cluster
	// Second, if set, makes calls as well.
	Second *testcluster.Server
	// Open makes one replica's provider.
	Open     Opener
	Injector Injector
	// BeforeChange, if set, is told how late an outside injector should be.
	BeforeChange func(late time.Duration)
	// MountLags are how late the replicas' volumes get each change.
	MountLags [replicas]time.Duration
	// Churn replaces the pods, one after another, throughout.
	Churn bool
}

// A Result is what a run counted.
type Result struct {
	Calls    int
	Failures []error
	// Stray counts the failed calls that were not under way between a write of
	// the injector and the next call to pass with the new certificate.
	Stray int
	// Switches are the times from sending each of the injector's writes until
	// the last replica served the new certificate, shortest first.
	Switches []time.Duration
	Pods     int
}

func (r Result) String() string {
	return fmt.Sprintf("%d of %d admissions failed, over %d CA changes and %d pods", len(r.Failures), r.Calls, Changes, r.Pods)
}

type run struct {
	Setup
	tb     testing.TB
	secret *corev1.Secret
	fleet  *fleet.Fleet

	// mu guards the rest, and the Secret's data.
	mu              sync.Mutex
	pods            []*pod
	started         int
	failed, exposed []period
}

type period struct{ from, to time.Time }

// Run makes the changes one after another, each once every replica serves the last.
func Run(tb testing.TB, setup Setup) Result {
	r := install(tb, setup)
	ca := r.issue(0)
	r.inject(ca)
	for i := range replicas {
		require.NoError(tb, r.startPod(tb.Context(), r.MountLags[i]))
	}
	loads := []*fleet.Load{r.startLoad(r.Cluster.Server)}
	if r.Second != nil {
		loads = append(loads, r.startLoad(r.Second))
	}
	stopChurn := r.startChurn()

	var result Result
	lateness := rand.New(rand.NewPCG(1, 1))
	for i := 1; i <= Changes; i++ {
		late, previous := time.Duration(lateness.Int64N(int64(MaxLate))), ca
		if r.BeforeChange != nil {
			r.BeforeChange(late)
		}
		ca = r.issue(i)
		if r.Injector != Outside {
			time.Sleep(late)
		}
		sent := time.Now()
		r.inject(ca, previous)
		r.awaitServed(ca)
		result.Switches = append(result.Switches, time.Since(sent))
		r.awaitAdmission(r.Cluster.Server)
		r.exposed = append(r.exposed, period{sent, time.Now()})
	}
	stopChurn()
	for _, load := range loads {
		load.Stop()
		calls, failures := load.Tally()
		result.Calls, result.Failures = result.Calls+calls, append(result.Failures, failures...)
	}

	handshakes := 0
	for _, count := range r.fleet.Handshakes() {
		handshakes += count
	}
	require.GreaterOrEqual(tb, handshakes, result.Calls-len(result.Failures), "every call needs a handshake of its own")
	require.Len(tb, r.fleet.Handshakes(), 1+Changes, "every CA must have been used")
	for _, call := range r.failed {
		if !slices.ContainsFunc(r.exposed, func(p period) bool { return call.from.Before(p.to) && call.to.After(p.from) }) {
			result.Stray++
		}
	}
	slices.Sort(result.Switches)
	result.Pods = r.started
	return result
}

func install(tb testing.TB, setup Setup) *run {
	r, ctx := &run{Setup: setup, tb: tb}, tb.Context()
	ns, err := r.Cluster.Namespace(ctx)
	require.NoError(tb, err)
	r.fleet, err = fleet.New()
	require.NoError(tb, err)
	tb.Cleanup(r.fleet.Close)
	require.NoError(tb, r.Cluster.LoopbackService(ctx, ns, service))

	r.secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: ns, Name: "webhook-tls", Annotations: map[string]string{"cert-manager.io/allow-direct-injection": "true"},
	}}
	require.NoError(tb, r.Cluster.Client.Create(ctx, r.secret.DeepCopy()))
	config := testcluster.ValidatingWebhook(ns, service, r.fleet.Port(), nil)
	config.Annotations = map[string]string{"cert-manager.io/inject-ca-from-secret": ns + "/" + r.secret.Name}
	require.NoError(tb, r.Cluster.Client.Create(ctx, config))
	tb.Cleanup(func() { assert.NoError(tb, r.Cluster.Client.Delete(context.Background(), config)) })
	return r
}

func (r *run) host() string { return service + "." + r.secret.Namespace + ".svc" }

// issue puts a certificate from a new CA in the Secret, and on its way to the volumes.
func (r *run) issue(generation int) *testcerts.Cert {
	ca := testcerts.NewCA(fmt.Sprint("CA ", generation))
	files := testfs.PairFiles(ca.Leaf(r.host()))
	files[testfs.CAName] = ca.CertPEM()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.secret.Data = files
	require.NoError(r.tb, r.Cluster.Client.Update(r.tb.Context(), r.secret.DeepCopy()))
	for _, p := range r.pods {
		p.updates <- update{files, time.Now().Add(p.lag)}
	}
	return ca
}

// inject takes the newest CA first.
func (r *run) inject(cas ...*testcerts.Cert) {
	switch r.Injector {
	case Outside:
		return
	case Replaces:
		cas = cas[:1]
	case Adds:
	}
	config := testcluster.ValidatingWebhook(r.secret.Namespace, service, r.fleet.Port(), nil)
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/webhooks/0/clientConfig/caBundle","value":%q}]`, base64.StdEncoding.EncodeToString(testcerts.Bundle(cas...)))
	require.NoError(r.tb, r.Cluster.Client.Patch(r.tb.Context(), config, client.RawPatch(types.JSONPatchType, patch)))
}

func (r *run) startLoad(server *testcluster.Server) *fleet.Load {
	r.awaitAdmission(server)
	load := fleet.StartLoad(1, callPause, func(ctx context.Context) error {
		began := time.Now()
		err := server.Admit(ctx, r.secret.Namespace)
		if err != nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.failed = append(r.failed, period{began, time.Now()})
		}
		return err
	})
	r.tb.Cleanup(load.Stop)
	return load
}

func (r *run) awaitAdmission(server *testcluster.Server) {
	require.NoError(r.tb, testcluster.Await(r.tb.Context(), func(ctx context.Context) error { return server.Admit(ctx, r.secret.Namespace) }))
}

func (r *run) awaitServed(ca *testcerts.Cert) {
	pause := callPause
	if r.Injector == Replaces {
		pause = time.Millisecond // There the time is a result.
	}
	isBehind := func(p *pod) bool {
		cert, err := p.certs.GetCertificate(&tls.ClientHelloInfo{ServerName: r.host()})
		return err != nil || cert.Leaf.Issuer.CommonName != ca.X509.Subject.CommonName
	}
	require.Eventually(r.tb, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return !slices.ContainsFunc(r.pods, isBehind)
	}, 2*time.Minute, pause, "the replicas did not switch to %s", ca.X509.Subject)
}
