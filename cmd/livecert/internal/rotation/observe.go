package rotation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation/format"
)

// An observation is what was read from the cluster for one report.
type observation struct {
	at     time.Time
	secret *corev1.Secret
	// state is the Secret as a replica reads it. It is nil if the Secret is
	// damaged, and damage then says so.
	state  *format.Inspection
	damage error

	// The other fields are empty until a search fills them.
	holders []holder
	// listErrs say why there may be more holders than these.
	listErrs  []error
	events    []event
	eventsErr error
}

// readSecret observes the Secret alone, which takes one small request. It fails
// for a Secret that is not a rotator's.
func (c *cluster) readSecret(ctx context.Context) (observation, error) {
	secret, err := c.typed.CoreV1().Secrets(c.secret.Namespace).Get(ctx, c.secret.Name, metav1.GetOptions{})
	if err != nil {
		return observation{}, fmt.Errorf("get secret %s: %w", c.secret, err)
	}
	return c.inspect(secret)
}

func (c *cluster) inspect(secret *corev1.Secret) (observation, error) {
	seen := observation{at: c.now(), secret: secret}
	state, err := format.Inspect(secret, seen.at)
	switch {
	case errors.Is(err, format.ErrDamaged):
		seen.damage = fmt.Errorf("secret %s is damaged: %w", c.secret, err)
	case err != nil:
		return observation{}, fmt.Errorf("the rotator keeps no CA in secret %s: %w", c.secret, err)
	default:
		seen.state = state
	}
	return seen, nil
}

// search adds the bundles and the Events to an observation of the Secret, and
// returns the whole report.
//
// If the Secret takes a step during the search, a bundle that has followed it
// seems to be behind. The search is then made again.
func (c *cluster) search(ctx context.Context, seen observation) (*report, error) {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		if seen.state != nil {
			seen.holders, seen.listErrs = c.findHolders(ctx, seen.state)
		}
		seen.events, seen.eventsErr = c.listEvents(ctx)
		r := newReport(seen)
		if len(r.behind()) == 0 || attempt == attempts {
			return r, nil
		}

		latest, err := c.readSecret(ctx)
		if err != nil {
			return nil, err
		}
		if latest.secret.ResourceVersion == seen.secret.ResourceVersion {
			return r, nil
		}
		seen = latest
	}
}

// An event is one that a replica recorded on the Secret.
type event struct {
	Time    time.Time `json:"time"`
	Type    string    `json:"type"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Count   int32     `json:"count"`

	// name orders the Events of one second, since it ends in the time of the
	// first occurrence, to the nanosecond.
	name string
}

// listEvents returns the replicas' Events, oldest first. It leaves out those of
// other sources, which might quote the Secret.
func (c *cluster) listEvents(ctx context.Context) ([]event, error) {
	selector := fields.Set{"involvedObject.kind": "Secret", "involvedObject.name": c.secret.Name, "source": target.FieldManager}
	opts := metav1.ListOptions{FieldSelector: selector.String()}
	var events []event
	err := command.EachItem(ctx, c.typed.CoreV1().Events(c.secret.Namespace).List, opts, func(e *corev1.Event) {
		events = append(events, event{Time: e.LastTimestamp.UTC(), Type: e.Type, Reason: e.Reason, Message: e.Message, Count: e.Count, name: e.Name})
	})
	slices.SortFunc(events, func(a, b event) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.name, b.name))
	})
	if err != nil {
		return events, fmt.Errorf("list the Events: %w", err)
	}
	return events, nil
}
