package rotation_test

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/internal/rotation/format"
	"github.com/livecert/livecert/internal/rotation/issue"
	"github.com/livecert/livecert/provider"
)

const (
	day  = 24 * time.Hour
	host = "hook.shop.svc"
)

var (
	mainName  = types.NamespacedName{Namespace: "shop", Name: "tls"}
	extraName = types.NamespacedName{Namespace: "shop", Name: "client"}

	errDenied = errors.New("denied")
)

func newConfig(targets int) *rotation.Config {
	c := &rotation.Config{
		Main:      issue.Subject{Secret: mainName, Hosts: []string{host}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}},
		Durations: format.Durations{CALifetime: 365 * day, LeafLifetime: 30 * day, Settle: 10 * time.Second, Overlap: time.Hour},
	}
	for i := range targets {
		c.Targets = append(c.Targets, target.Named(target.ValidatingWebhook, fmt.Sprint("hooks-", i)))
	}
	return c
}

func withExtra(c *rotation.Config) *rotation.Config {
	c.Extras = []issue.Subject{{Secret: extraName, CommonName: "client", Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}}
	return c
}

// A world is an API server in memory, with versions, and a clock.
type world struct {
	t       testing.TB
	began   time.Time
	elapsed time.Duration
	version int

	secrets map[types.NamespacedName]*corev1.Secret
	targets []*hook
	// denied Secrets cannot be written.
	denied map[types.NamespacedName]bool
	// accepted lists the reason of every write that went through.
	accepted []rotation.Reason
}

// A hook is a webhook configuration with one entry.
type hook struct {
	// object is nil while it does not exist.
	object *target.Object
	denied bool
	// host is what it calls, if not the usual one.
	host string
	// shared makes it name no host, as a ConfigMap does.
	shared bool
	// neverCalled makes it an entry without rules.
	neverCalled bool
}

func newWorld(t testing.TB, targets int) *world {
	w := &world{
		t: t, began: time.Now().Truncate(time.Second),
		secrets: map[types.NamespacedName]*corev1.Secret{}, denied: map[types.NamespacedName]bool{},
	}
	for i := range targets {
		w.targets = append(w.targets, &hook{})
		w.setBundle(i, nil)
	}
	return w
}

func (w *world) now() time.Time { return w.began.Add(w.elapsed) }

func (w *world) nextVersion() string {
	w.version++
	return strconv.Itoa(w.version)
}

func (w *world) setBundle(i int, data []byte) {
	slot := target.NewBundle("entry", cmp.Or(w.targets[i].host, host), data)
	if w.targets[i].shared {
		slot.Host = ""
	}
	if w.targets[i].neverCalled {
		slot.NeverCalled = "it has no rules"
	}
	w.targets[i].object = &target.Object{ResourceVersion: w.nextVersion(), Bundles: []target.Bundle{slot}}
}

func (w *world) bundle(i int) []*x509.Certificate { return w.targets[i].object.Bundles[0].Trusted }

// edit changes a Secret as another writer would, creating it if need be.
func (w *world) edit(name types.NamespacedName, change func(*corev1.Secret)) {
	secret := w.secrets[name].DeepCopy()
	if secret == nil {
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}, Type: corev1.SecretTypeOpaque}
	}
	change(secret)
	w.store(name, secret)
}

func (w *world) store(name types.NamespacedName, secret *corev1.Secret) {
	secret.ResourceVersion = w.nextVersion()
	if secret.UID == "" {
		secret.UID = types.UID(secret.ResourceVersion)
	}
	w.secrets[name] = secret
}

func (w *world) annotate(key, value string) {
	w.edit(mainName, func(s *corev1.Secret) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, key, value) })
}

// state reads the CA's Secret as a newcomer would.
func (w *world) state() *format.State {
	stored := newConfig(0).ReadMain(w.secrets[mainName])
	require.True(w.t, stored.Recorded, "the Secret is not sound")
	return stored.State
}

// A replica does what the rotator's reconciler does, one request at a time.
type replica struct {
	w      *world
	config *rotation.Config
	skew   time.Duration
	memory rotation.Memory
	view   rotation.View
	plan   rotation.Plan
	// unreadable has the indexes of the targets that it may not read.
	unreadable map[int]bool
	// readAt is when it began the last round of reads that found the CA's Secret sound.
	readAt time.Duration
}

func (w *world) replica(c *rotation.Config) *replica {
	r := &replica{w: w, config: c, unreadable: map[int]bool{}, view: rotation.View{Extras: make([]rotation.SecretView, len(c.Extras))}}
	for _, spec := range c.Targets {
		r.view.Targets = append(r.view.Targets, rotation.TargetView{Object: spec.Unread(target.ErrUnread)})
	}
	return r
}

// reads returns the requests that make a new view, in order. The last one
// puts that view in place.
func (r *replica) reads() []func() {
	draft := r.view
	draft.Targets, draft.Extras = slices.Clone(draft.Targets), slices.Clone(draft.Extras)
	readSecret := func(into *rotation.SecretView, name types.NamespacedName, parse func(*corev1.Secret) *format.Secret) {
		if secret := r.w.secrets[name]; into.Secret == nil || into.Object != secret {
			into.Secret = parse(secret)
		}
		into.ReadErr = nil
	}
	var reads []func()
	began := r.w.elapsed
	for i := range draft.Targets {
		reads = append(reads, func() { draft.Targets[i].Object = r.readTarget(i) })
	}
	for i := range draft.Extras {
		reads = append(reads, func() { readSecret(&draft.Extras[i], r.config.Extras[i].Secret, r.config.ReadExtra) })
	}
	return append(reads, func() {
		readSecret(&draft.Main, mainName, r.config.ReadMain)
		draft.Skew, draft.Unconfirmed = r.skew, false
		r.view = draft
		if draft.Main.Recorded && draft.Main.State.Leaf != nil {
			r.readAt = began
		}
	})
}

func (r *replica) readTarget(i int) *target.Object {
	spec, stored := r.config.Targets[i], r.w.targets[i].object
	switch {
	case r.unreadable[i]:
		return spec.Unread(errDenied)
	case stored == nil:
		return spec.Absent()
	}
	object := *stored
	object.Spec, object.Exists = spec, true
	return &object
}

func (r *replica) time() rotation.Time {
	return rotation.Time{Wall: r.w.now().Add(r.skew), Mono: r.w.elapsed}
}

// decide returns the requests that the current view calls for.
func (r *replica) decide() []func() {
	r.plan = rotation.Decide(r.config, &r.view, &r.memory, r.time())
	for _, finding := range r.plan.Conditions {
		require.NotEmpty(r.w.t, finding.Subject, finding.Message)
	}
	var writes []func()
	addSecret := func(write *rotation.SecretWrite, access func() *rotation.Access) {
		if write == nil {
			access().WriteErr = nil
			return
		}
		secret, err := write.Build()
		require.NoError(r.w.t, err)
		writes = append(writes, func() { access().WriteErr = r.w.putSecret(secret, write.Reason) })
	}
	addSecret(r.plan.Main, func() *rotation.Access { return &r.view.Main.Access })
	for i, write := range r.plan.Extras {
		addSecret(write, func() *rotation.Access { return &r.view.Extras[i].Access })
	}
	for i, write := range r.plan.Bundles {
		if write == nil {
			r.view.Targets[i].WriteErr = nil
			continue
		}
		writes = append(writes, func() { r.view.Targets[i].WriteErr = r.w.patch(i, write) })
	}
	return writes
}

// putSecret and patch drop a write that lost a race, which is no error.
func (w *world) putSecret(secret *corev1.Secret, reason rotation.Reason) error {
	name := types.NamespacedName{Namespace: secret.Namespace, Name: secret.Name}
	if w.denied[name] {
		return errDenied
	}
	var version string
	if current := w.secrets[name]; current != nil {
		version = current.ResourceVersion
	}
	if secret.ResourceVersion == version {
		w.store(name, secret)
		w.accepted = append(w.accepted, reason)
	}
	return nil
}

func (w *world) patch(i int, write *rotation.BundleWrite) error {
	if w.targets[i].denied {
		return errDenied
	}
	if current := w.targets[i].object; current != nil && current.ResourceVersion == write.ResourceVersion {
		w.setBundle(i, write.Changes[0].Data)
		w.targets[i].object.LastWrites = target.FieldManager + "@" + w.targets[i].object.ResourceVersion
		w.accepted = append(w.accepted, write.Reason)
	}
	return nil
}

func perform(requests []func()) {
	for _, request := range requests {
		request()
	}
}

// look reads and decides, and returns the writes without making them.
func (r *replica) look() []func() {
	perform(r.reads())
	return r.decide()
}

// sync lets the replicas race until none of them has anything more to write now.
func (w *world) sync(replicas ...*replica) {
	for round, quiet := 0, 0; quiet < 2; round++ {
		require.Less(w.t, round, 50, "the replicas never stop writing: %v", w.accepted)
		before := len(w.accepted)
		var writes []func()
		for _, r := range replicas {
			writes = append(writes, r.look()...)
		}
		perform(writes)
		if quiet++; len(w.accepted) > before {
			quiet = 0
		}
	}
}

// after moves the clock on, syncs, and returns the reasons of the accepted writes.
func (w *world) after(d time.Duration, replicas ...*replica) []rotation.Reason {
	before := len(w.accepted)
	w.elapsed += d
	w.sync(replicas...)
	return slices.Clone(w.accepted[before:])
}

func (r *replica) leaf() *format.KeyPair { return r.memory.Served().Leaf }

func (r *replica) ready() bool { return r.leaf() != nil && r.memory.Served().NotReady == nil }

// finding returns the message of the last plan's finding with that reason, if any.
func (r *replica) finding(reason provider.Reason) string {
	for _, finding := range r.plan.Conditions {
		if finding.Reason == reason {
			return finding.Message
		}
	}
	return ""
}

// verify is what a peer that trusts roots would do.
func verify(roots, chain []*x509.Certificate, at time.Time) error {
	opts := x509.VerifyOptions{
		Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	for _, root := range roots {
		opts.Roots.AddCert(root)
	}
	for _, intermediate := range chain[1:] {
		opts.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(opts)
	return err
}
