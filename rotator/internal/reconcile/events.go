package reconcile

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
	"github.com/livecert/livecert/provider"
)

// events tells people what the rotator does, through Events on its Secrets.
type events struct {
	recorder record.EventRecorder
	log      logr.Logger
	secret   types.NamespacedName
	// recorded are the present conditions, each of which has had its Event.
	recorded map[conditionKey]bool
}

// A conditionKey tells conditions apart. A message may change, and is no part of it.
type conditionKey struct {
	reason  provider.Reason
	subject string
}

// eventTimeout bounds the request for one Event, which holds up the next.
const eventTimeout = time.Minute

// newEvents records until ctx ends.
func newEvents(ctx context.Context, api *api, secret types.NamespacedName, log logr.Logger) *events {
	broadcaster := record.NewBroadcaster(record.WithContext(logr.NewContext(ctx, log)), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By default an object's Events share one allowance, which the repairs
		// of a fight would use up before the warning about it.
		SpamKeyFunc: func(event *corev1.Event) string {
			return event.Namespace + "/" + event.InvolvedObject.Name + "/" + event.Reason
		},
	}))
	broadcaster.StartRecordingToSink(eventSink{ctx: ctx, events: api.core.Events("")})
	// In a Pod this is its name, which tells whose clock or permissions are wrong.
	host, _ := os.Hostname()
	return &events{
		recorder: broadcaster.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: target.FieldManager, Host: host}).WithLogger(log),
		log:      log,
		secret:   secret,
	}
}

// recordWrite logs an accepted write, and makes its Event. Any goroutine may call it.
func (e *events) recordWrite(secret *corev1.Secret, notice rotation.Notice) {
	e.log.Info(notice.Message, "reason", string(notice.Reason), "secret", e.secret.String())
	e.record(secret, corev1.EventTypeNormal, string(notice.Reason), notice.Message)
}

// recordConditions makes an Event for each condition that is new. The provider logs them.
func (e *events) recordConditions(secret *corev1.Secret, conditions []provider.Condition) {
	present := make(map[conditionKey]bool, len(conditions))
	for _, condition := range conditions {
		key := conditionKey{reason: condition.Reason, subject: condition.Subject}
		if !present[key] && !e.recorded[key] {
			e.record(secret, corev1.EventTypeWarning, string(condition.Reason), condition.Message)
		}
		present[key] = true
	}
	e.recorded = present
}

// record gives the recorder a reference and not the Secret, because on a failure the
// recorder logs what it was given, keys and all.
func (e *events) record(secret *corev1.Secret, kind, reason, message string) {
	ref := &corev1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: e.secret.Namespace, Name: e.secret.Name}
	if secret != nil {
		ref.Namespace = secret.Namespace
		ref.Name = secret.Name
		ref.UID = secret.UID
	}
	e.recorder.Event(ref, kind, reason, message)
}

// eventSink gives the recorder's requests a deadline, and ends them with ctx.
type eventSink struct {
	ctx    context.Context
	events corev1client.EventInterface
}

func (s eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	return s.send(event, s.events.CreateWithEventNamespaceWithContext)
}

func (s eventSink) Update(event *corev1.Event) (*corev1.Event, error) {
	return s.send(event, s.events.UpdateWithEventNamespaceWithContext)
}

func (s eventSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return s.send(event, func(ctx context.Context, event *corev1.Event) (*corev1.Event, error) {
		return s.events.PatchWithEventNamespaceWithContext(ctx, event, patch)
	})
}

func (s eventSink) send(event *corev1.Event, request func(context.Context, *corev1.Event) (*corev1.Event, error)) (*corev1.Event, error) {
	ctx, cancel := context.WithTimeout(logr.NewContext(s.ctx, logr.Discard()), eventTimeout)
	defer cancel()
	stored, err := request(ctx, event)
	switch {
	case s.ctx.Err() != nil:
		return event, nil // An orderly stop logs no error.
	case errors.As(err, new(*apierrors.StatusError)):
		return nil, err // The recorder goes by its type, to see whether to retry.
	default:
		return stored, inject.Reportable(err)
	}
}
