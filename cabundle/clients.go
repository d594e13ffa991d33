package cabundle

import (
	"context"
	"crypto/x509"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/internal/kubewatch"
	"github.com/livecert/livecert/internal/target"
	"github.com/livecert/livecert/internal/trust"
	"github.com/livecert/livecert/provider"
)

// clients is a Guard's targets, as [trust.Clients]. It is also a provider with
// nothing to serve, through which watch and write errors are reported like any
// other source's.
type clients struct {
	provider.CertificateProvider

	settle     time.Duration
	group      kubewatch.Group
	set        *target.Set
	disconnect func()
	// injector is nil without Inject.
	injector *injector
	changed  func()
	// bundles holds each parsed bundle by its data, so that entries with the
	// same one share a verification.
	bundles map[string]trust.Bundle

	hosts hosts
}

var _ trust.Clients = (*clients)(nil)

func newClients(cfg *rest.Config, specs []target.Spec, opts GuardOptions) (*clients, error) {
	client, disconnect, err := target.Connect(cfg)
	if err != nil {
		return nil, err
	}
	c := &clients{settle: opts.Settle, disconnect: disconnect, bundles: map[string]trust.Bundle{}, hosts: hosts{covered: map[string]bool{}}}
	c.set = client.Watch(&c.group, specs...)
	if opts.Inject {
		c.injector = newInjector(client, specs, c, opts)
	}
	c.CertificateProvider, err = provider.New(c, provider.Options{Logger: opts.Logger, OnError: opts.OnError})
	return c, err
}

func (c *clients) WatchOnly() {}

func (c *clients) Watch(ctx context.Context, n provider.Notifier) error {
	defer c.disconnect()
	var injecting sync.WaitGroup
	if c.injector != nil {
		injecting.Go(func() { c.injector.run(ctx, n.Changed) })
	}
	c.group.Run(ctx, relay{n, c})
	injecting.Wait()
	return nil
}

func (c *clients) Load(context.Context) (content provider.Content, _ error) {
	if c.injector != nil {
		content.Problem = c.injector.problem()
	}
	return content, nil
}

// A relay has the choice made again within the watch's own callback. Behind an
// injector that replaces CAs, every call fails until then.
type relay struct {
	next    provider.Notifier
	clients *clients
}

func (r relay) Watching()        { r.Changed(); r.next.Watching() }
func (r relay) Failed(err error) { r.Changed(); r.next.Failed(err) }

func (r relay) Changed() {
	r.clients.changed()
	if r.clients.injector != nil {
		r.clients.injector.wake()
	}
}

func (c *clients) Follow(changed func()) time.Duration {
	c.changed = changed
	return c.settle
}

func (c *clients) Chose(outcome trust.Outcome) {
	if c.injector != nil {
		c.injector.offer(outcome)
	}
}

func (c *clients) Targets(chains [][]*x509.Certificate) []trust.Target {
	c.hosts.learn(chains)
	known, used := c.bundles, map[string]trust.Bundle{}
	var targets []trust.Target
	for _, m := range c.members() {
		t := trust.Target{Name: m.Spec.String(), Optional: m.Spec.Optional(), Err: m.err, Warnings: m.warnings()}
		t.Deferred = c.injector != nil && c.injector.needsReadiness(t.Name)
		judged := m.ours
		if len(judged) == 0 && !m.excused {
			judged = m.others // Their refusal says which name is lacking.
		}
		for _, slot := range judged {
			data := string(slot.Data)
			if _, ok := known[data]; !ok {
				known[data] = trust.ParseBundle(slot.Data)
			}
			used[data] = known[data]
			t.Entries = append(t.Entries, trust.NamedEntry{Name: slot.Name, Entry: trust.Entry{Host: slot.Host, Bundle: used[data]}})
		}
		targets = append(targets, t)
	}
	c.bundles = used
	return targets
}

func (c *clients) members() []member {
	var members []member
	objects := c.set.Members()
	for i, object := range target.ExcuseForeign(objects, c.hosts.covers) {
		m := newMember(object, c.hosts.covers)
		m.excused = object.Spec.Optional() && !objects[i].Spec.Optional()
		members = append(members, m)
	}
	return members
}
