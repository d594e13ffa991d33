// Package rotation is "livecert status" and "livecert rotate", which operate the
// rotator through its Secret.
package rotation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
)

// location is the flags and the argument that both commands have.
type location struct {
	connection     command.Connection
	requestTimeout time.Duration
	allNamespaces  bool
}

func (l *location) bind(flags *pflag.FlagSet) {
	l.connection.Bind(flags, "`namespace` of the Secret; otherwise the context's")
	flags.BoolVarP(&l.allNamespaces, "all-namespaces", "A", false, "look for bundles in the ConfigMaps of every namespace, not only the Secret's")
	flags.DurationVar(&l.requestTimeout, "request-timeout", 30*time.Second, "limit for each request")
}

// secretName takes NAME, or secret/NAME as kubectl prints it.
func secretName(args []string) (string, error) {
	if len(args) != 1 {
		return "", errors.New("name one Secret")
	}
	name := strings.TrimPrefix(strings.TrimPrefix(args[0], "secret/"), "secrets/")
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return "", fmt.Errorf("%q is not a Secret's name; a namespace goes after -n", args[0])
	}
	return name, nil
}

type cluster struct {
	secret        types.NamespacedName
	allNamespaces bool
	typed         kubernetes.Interface
	objects       dynamic.Interface
	// watcher has no limit on a request.
	watcher kubernetes.Interface
}

func (l *location) connect(ctx context.Context, args []string) (_ *cluster, err error) {
	c := &cluster{allNamespaces: l.allNamespaces}
	if c.secret.Name, err = secretName(args); err != nil {
		return nil, command.UsageError{Err: err}
	}
	if l.requestTimeout < 0 {
		return nil, command.UsageError{Err: errors.New("--request-timeout is negative")}
	}
	config, err := l.connection.Config(ctx, l.requestTimeout)
	if err != nil {
		return nil, err
	}
	if c.secret.Namespace, err = l.connection.DefaultedNamespace(); err != nil {
		return nil, err
	}
	config.QPS = -1 // There are few requests, and one at a time.
	unlimited := rest.CopyConfig(config)
	unlimited.Timeout = 0
	var errs [3]error
	c.typed, errs[0] = kubernetes.NewForConfig(config)
	c.objects, errs[1] = dynamic.NewForConfig(config)
	c.watcher, errs[2] = kubernetes.NewForConfig(unlimited)
	return c, cmp.Or(errs[:]...)
}

// inspect fails for a Secret that is not a rotator's.
func (c *cluster) inspect(ctx context.Context, now time.Time) (*corev1.Secret, *rotation.Inspection, error) {
	secret, err := c.typed.CoreV1().Secrets(c.secret.Namespace).Get(ctx, c.secret.Name, metav1.GetOptions{})
	if err != nil {
		return nil, nil, fmt.Errorf("get secret %s: %w", c.secret, err)
	}
	in, err := c.read(secret, now)
	return secret, in, err
}

func (c *cluster) read(secret *corev1.Secret, now time.Time) (*rotation.Inspection, error) {
	in, err := rotation.Inspect(secret, now)
	switch {
	case errors.Is(err, rotation.ErrDamaged):
		return nil, fmt.Errorf("secret %s is damaged: %w", c.secret, err)
	case err != nil:
		return nil, fmt.Errorf("the rotator keeps no CA in secret %s: %w", c.secret, err)
	default:
		return in, nil
	}
}

// An event is one that a replica recorded on the Secret.
type event struct {
	Time    time.Time `json:"time"`
	Type    string    `json:"type"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Count   int32     `json:"count"`

	// name ends in the time of the first occurrence, to the nanosecond.
	name string
}

// events returns the oldest first. Those of other sources might quote the Secret.
func (c *cluster) events(ctx context.Context) (events []event, err error) {
	selector := fields.Set{"involvedObject.kind": "Secret", "involvedObject.name": c.secret.Name, "source": target.FieldManager}
	err = command.EachItem(ctx, c.typed.CoreV1().Events(c.secret.Namespace).List, metav1.ListOptions{FieldSelector: selector.String()}, func(e *corev1.Event) {
		events = append(events, event{e.LastTimestamp.UTC(), e.Type, e.Reason, e.Message, e.Count, e.Name})
	})
	slices.SortFunc(events, func(a, b event) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.name, b.name)) })
	if err != nil {
		return events, fmt.Errorf("list the Events: %w", err)
	}
	return events, nil
}
