package guard_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/livecert/livecert/cabundle"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/testfs"
	"github.com/livecert/livecert/internal/testing/fleet"
	"github.com/livecert/livecert/internal/testing/testcerts"
	"github.com/livecert/livecert/provider"
	"github.com/livecert/livecert/test/internal/rig"
)

const callPause = 50 * time.Millisecond

// A deployment is a scene whose replicas the API server really calls.
type deployment struct {
	*scene
	pods *fleet.Fleet
	load *fleet.Load
}

// newDeployment has times that outlast the stalls of a loaded machine.
func newDeployment(t *testing.T) *deployment {
	d := &deployment{scene: injectScene(t)}
	d.opts.Settle, d.opts.Overlap = 2*time.Second, 6*time.Second
	d.pods = d.Pods()
	return d
}

// join puts a replica behind the Service once it is ready. The first starts the calls.
func (d *deployment) join(certs provider.CertificateProvider) (leave func()) {
	rig.Await(d.t, func() error { return certs.Ready(nil) })
	server, err := d.pods.Add(certs, nil)
	require.NoError(d.t, err)
	if d.load == nil {
		d.edit(func(c *admissionv1.ValidatingWebhookConfiguration) {
			c.Webhooks = d.NewWebhooks(d.pods.Port(), c.Webhooks[0].ClientConfig.CABundle).Webhooks
			c.Webhooks[0].Name = "webhook.livecert.test"
		})
		d.load = d.StartLoad(1, callPause, d.Admit)
	}
	return server.Stop
}

// pod starts a replica that takes calls until it is stopped.
func (d *deployment) pod(files testfs.Files) *replica {
	r := d.start(files)
	leave, stop := d.join(r), r.stop
	r.stop = func() {
		leave()
		stop()
	}
	return r
}

func (d *deployment) requireNoFailure() {
	d.t.Helper()
	calls, failures := d.load.Tally()
	d.t.Logf("%d of %d calls failed", len(failures), calls)
	require.Positive(d.t, calls)
	require.Empty(d.t, failures[:min(len(failures), 1)])
}

// outlastDispute returns once a CA that nobody defends would have been dropped and removed.
func (d *deployment) outlastDispute() {
	d.outlastOverlap()
	d.outlastOverlap()
	d.requireNoFailure()
}

// awaitEnd waits until only the named CA is left and nothing is reported.
func (d *deployment) awaitEnd(name string, replicas ...*replica) {
	d.t.Helper()
	d.awaitNames(name, d.bundle)
	for _, r := range replicas {
		r.awaitQuiet()
		assert.Empty(d.t, r.reports.Errors())
	}
	d.requireNoFailure()
}

// awaitCondition waits for one whose subject contains the text.
func (r *replica) awaitCondition(reason provider.Reason, subject string) {
	r.scene.t.Helper()
	rig.Await(r.scene.t, func() error {
		conditions := r.Snapshot().Conditions
		if !slices.ContainsFunc(conditions, func(c provider.Condition) bool { return c.Reason == reason && strings.Contains(c.Subject, subject) }) {
			return fmt.Errorf("no %s about %s in %v", reason, subject, conditions)
		}
		return nil
	})
}

func (r *replica) awaitKeepingA() {
	r.scene.t.Helper()
	r.awaitCondition(provider.ReasonCAStillNeeded, `"CN=a"`)
}

func (r *replica) awaitAKeptElsewhere() {
	r.scene.t.Helper()
	r.awaitCondition(provider.ReasonCANeededElsewhere, `"CN=a"`)
}

// issueBroken returns a certificate from a new CA, without its intermediate and with it.
func (s *scene) issueBroken(name string) (broken, mended testfs.Files) {
	ca := testcerts.NewCA(name)
	leaf := ca.Intermediate(name + " issuing").Leaf(s.host())
	mended = filesOf(ca, leaf)
	leaf.Chain = leaf.Chain[:1]
	return filesOf(ca, leaf), mended
}

// configMap creates a ConfigMap, and returns it as a target with a reader of its bundle.
func (s *scene) configMap(name string) (*corev1.ConfigMap, cabundle.Target, func() []byte) {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: name}}
	s.create(object)
	return object, cabundle.ConfigMap(s.Name, name, "ca.crt"), func() []byte {
		var now corev1.ConfigMap
		if err := s.Cluster.Client.Get(context.Background(), client.ObjectKeyFromObject(object), &now); err != nil {
			s.t.Error(err) // Any goroutine may call it.
		}
		return []byte(now.Data["ca.crt"])
	}
}

func TestAReplicaThatHoldsARenewalBackKeepsItsCAWhenAnotherMovesOn(t *testing.T) {
	d := newDeployment(t)
	_, a := d.issue("a")
	b, _ := d.issueBroken("b")
	_, c := d.issue("c")
	first := d.pod(a)
	first.mount(b)
	d.outlastOverlap()
	second := d.pod(c)
	d.outlastDispute()
	first.awaitKeepingA()
	second.awaitAKeptElsewhere()

	first.mount(c)
	d.awaitEnd("c", first, second)
}

func TestTheCAChangesLongBeforeTheLeaf(t *testing.T) {
	d := newDeployment(t)
	a := testcerts.NewCA("a")
	leaf := a.Leaf(d.host())
	b, renewed := d.issue("b")
	first, second := d.pod(filesOf(a, leaf)), d.pod(filesOf(a, leaf))
	first.mount(filesOf(b, leaf))
	second.mount(filesOf(b, leaf))
	d.outlastOverlap()

	// This one has never had a in its source, and is soon the only one to need it.
	third := d.pod(filesOf(b, leaf))
	first.mount(renewed)
	d.outlastOverlap()
	d.requireNoFailure()
	second.stop()
	d.outlastDispute()
	third.awaitKeepingA()

	third.mount(renewed)
	d.awaitEnd("b", first, third)
}

func TestAHeldBackRenewalIsMendedLater(t *testing.T) {
	d := newDeployment(t)
	_, a := d.issue("a")
	broken, mended := d.issueBroken("b")
	first, second := d.pod(a), d.pod(a)
	first.mount(broken)
	second.mount(broken)
	d.outlastOverlap()
	first.mount(mended)
	d.outlastDispute()
	second.mount(mended)
	d.awaitEnd("b", first, second)
}

// issueForURI returns a certificate whose only name is a SPIFFE ID.
func (s *scene) issueForURI(name string) testfs.Files {
	ca := testcerts.NewCA(name)
	leaf := ca.Issue(testcerts.Spec{Hosts: []string{}})
	template := *leaf.X509
	template.URIs = []*url.URL{{Scheme: "spiffe", Host: "livecert.test", Path: "/worker"}}
	der, err := x509.CreateCertificate(rand.Reader, &template, ca.X509, leaf.Key.Public(), ca.Key)
	require.NoError(s.t, err)
	leaf.Chain[0], err = x509.ParseCertificate(der)
	require.NoError(s.t, err)
	return filesOf(ca, leaf)
}

func TestAServerWithOnlyAURIKeepsItsCAInASharedBundle(t *testing.T) {
	d := newDeployment(t)
	_, shared, bundle := d.configMap("trust")
	d.opts.Targets = []cabundle.Target{shared}
	worker := d.start(d.issueForURI("a")).awaitReady()
	_, err := d.pods.Add(worker, nil)
	require.NoError(t, err)
	// Its clients trust the ConfigMap, and check no host.
	d.load = fleet.StartLoad(1, callPause, func(ctx context.Context) error {
		conn, err := (&tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
			_, err := trust.Verify(state.PeerCertificates, trust.Entry{Bundle: trust.ParseBundle(bundle())}, time.Now())
			return err
		}}}).DialContext(ctx, "tcp", d.pods.Address())
		if err != nil {
			return err
		}
		return conn.Close()
	})
	t.Cleanup(d.load.Stop)
	_, b := d.issue("b")
	other := d.start(b).awaitReady()
	d.outlastDispute()
	assert.Empty(t, other.Snapshot().Warnings, "two servers are not replicas that disagree")

	worker.mount(d.issueForURI("c"))
	d.awaitNames("b c", bundle)
	d.requireNoFailure()
}

func TestAStaleReplicaLeavesTheNewCAWhileATargetIsMissing(t *testing.T) {
	d := newDeployment(t)
	object, required, _ := d.configMap("trust")
	d.opts.Targets = append(d.opts.Targets, required)
	_, a := d.issue("a")
	_, b := d.issue("b")
	stale, current := d.pod(a), d.pod(a)
	require.NoError(t, d.Cluster.Client.Delete(t.Context(), object))
	current.awaitWarning("does not exist")
	current.mount(b)
	d.outlastOverlap()
	d.outlastDispute()
	assert.Equal(t, "b", current.issuer())

	stale.mount(b)
	d.awaitNames("b", d.bundle)
	d.requireNoFailure()
}

func TestARolloutToAnotherCAStallsAndIsUndone(t *testing.T) {
	d := newDeployment(t)
	_, a := d.issue("a")
	_, b := d.issue("b")
	old, undone := d.pod(a), d.pod(b)
	d.outlastDispute()
	old.awaitKeepingA()
	undone.awaitAKeptElsewhere()

	undone.stop()
	d.awaitEnd("a", old)
}
