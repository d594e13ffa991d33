// Package cachange changes a webhook's CA again and again, as an outside issuer
// would, while real API servers call three replicas with a handshake per call.
package cachange

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/fixture"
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
	tb        testing.TB
	namespace *fixture.Namespace
	secret    *corev1.Secret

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
		late := time.Duration(lateness.Int64N(int64(MaxLate)))
		previous := ca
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
		result.Calls += calls
		result.Failures = append(result.Failures, failures...)
	}

	handshakes := 0
	for _, count := range r.namespace.Pods().Handshakes() {
		handshakes += count
	}
	require.GreaterOrEqual(tb, handshakes, result.Calls-len(result.Failures), "every call needs a handshake of its own")
	require.Len(tb, r.namespace.Pods().Handshakes(), 1+Changes, "every CA must have been used")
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
	namespace := fixture.New(tb, setup.Cluster, "webhook")
	secret := &corev1.Secret{ObjectMeta: namespace.Meta("webhook-tls")}
	secret.Annotations = map[string]string{"cert-manager.io/allow-direct-injection": "true"}
	namespace.Create(secret.DeepCopy())
	config := namespace.NewWebhooks(namespace.Pods().Port(), nil)
	config.Annotations = map[string]string{"cert-manager.io/inject-ca-from-secret": namespace.Name + "/" + secret.Name}
	namespace.Create(config)
	return &run{Setup: setup, tb: tb, namespace: namespace, secret: secret}
}

// issue puts a certificate from a new CA in the Secret, and on its way to the volumes.
func (r *run) issue(generation int) *testcerts.Cert {
	ca := testcerts.NewCA(fmt.Sprint("CA ", generation))
	files := testfs.PairFiles(ca.Leaf(r.namespace.Host()))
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
	r.namespace.SetBundle(testcerts.Bundle(cas...))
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
	fixture.Await(r.tb, func(ctx context.Context) error { return server.Admit(ctx, r.secret.Namespace) })
}

func (r *run) awaitServed(ca *testcerts.Cert) {
	pause := callPause
	if r.Injector == Replaces {
		pause = time.Millisecond // There the time is a result.
	}
	isBehind := func(p *pod) bool {
		cert, err := p.certs.GetCertificate(&tls.ClientHelloInfo{ServerName: r.namespace.Host()})
		return err != nil || cert.Leaf.Issuer.CommonName != ca.X509.Subject.CommonName
	}
	require.Eventually(r.tb, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return !slices.ContainsFunc(r.pods, isBehind)
	}, 2*time.Minute, pause, "the replicas did not switch to %s", ca.X509.Subject)
}
