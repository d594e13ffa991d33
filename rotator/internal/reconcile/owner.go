package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/livecert/livecert/internal/backoff"
	"github.com/livecert/livecert/internal/kube/inject"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
)

// A secretWriter stores one Secret, with the configured owner where it can. It adds an
// owner reference only if the owner is alive and the Secret holds nobody else's data,
// since the garbage collector would otherwise delete that data. No write fails for the
// sake of a reference.
type secretWriter struct {
	config *rotation.Config
	api    *api

	mu sync.Mutex
	// err is why the owner could not be added, which is tried again at retryAt.
	err     error
	retry   backoff.Delay
	retryAt time.Time
	// uncheckedCreates bounds the Secrets that are created for an owner that we may not
	// read. If it is gone, the garbage collector deletes each, and we would never stop.
	uncheckedCreates *rate.Limiter
}

func newSecretWriter(config *rotation.Config, api *api) *secretWriter {
	return &secretWriter{
		config:           config,
		api:              api,
		retry:            backoff.Delay{First: time.Second, Max: 5 * time.Minute},
		uncheckedCreates: rate.NewLimiter(rate.Every(10*time.Minute), 2),
	}
}

// put creates or updates secret. isFirstFill says that it has none of our data yet.
func (w *secretWriter) put(ctx context.Context, secret *corev1.Secret, isFirstFill bool) (*corev1.Secret, error) {
	if secret.ResourceVersion == "" {
		if rotation.CheckOwnable(secret) == nil {
			secret = w.config.WithOwner(secret)
		}
		return w.create(ctx, secret)
	}
	mayTryOwner := isFirstFill || w.untilOwnerRetry() <= 0
	if w.config.LacksOwner(secret) && mayTryOwner {
		stored, err := w.updateWithOwner(ctx, secret, isFirstFill)
		if err == nil || apierrors.IsConflict(err) {
			return stored, err
		}
	}
	return w.update(ctx, secret)
}

func (w *secretWriter) create(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	// Creating a Secret must not undo an uninstall. If we may not read an
	// owner, the garbage collector removes a Secret created in error. The API
	// server itself refuses if the namespace is gone or terminating.
	unchecked := false
	for _, owner := range secret.OwnerReferences {
		switch err := w.api.checkOwner(ctx, secret.Namespace, owner); {
		case err == nil:
		case !apierrors.IsForbidden(err):
			return nil, fmt.Errorf("it is not created, because %w", err)
		case w.uncheckedCreates.Tokens() < 1:
			return nil, fmt.Errorf("it is not created, because its owner %s %s may be gone, as it keeps being deleted: "+
				"it is tried again within ten minutes, or as soon as get on the owner is granted", owner.Kind, owner.Name)
		default:
			unchecked = true
		}
	}
	secrets := w.api.core.Secrets(secret.Namespace)
	opts := metav1.CreateOptions{FieldManager: target.FieldManager}
	stored, err := secrets.Create(ctx, secret, opts)
	if apierrors.IsForbidden(err) && len(secret.OwnerReferences) > 0 {
		secret.OwnerReferences = nil // OwnerReferencesPermissionEnforcement may be what refused.
		return secrets.Create(ctx, secret, opts)
	}
	if err == nil && unchecked {
		w.uncheckedCreates.Allow()
	}
	return stored, err
}

func (w *secretWriter) update(ctx context.Context, secret *corev1.Secret) (*corev1.Secret, error) {
	return w.api.core.Secrets(secret.Namespace).Update(ctx, secret, metav1.UpdateOptions{FieldManager: target.FieldManager})
}

// updateWithOwner stores secret with the owner reference, and remembers why if it cannot.
func (w *secretWriter) updateWithOwner(ctx context.Context, secret *corev1.Secret, isFirstFill bool) (*corev1.Secret, error) {
	stored, err := w.tryOwner(ctx, secret, isFirstFill)
	if !apierrors.IsConflict(err) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.err = inject.Reportable(err)
		w.retryAt = time.Now().Add(w.retry.Next())
	}
	return stored, err
}

func (w *secretWriter) tryOwner(ctx context.Context, secret *corev1.Secret, isFirstFill bool) (*corev1.Secret, error) {
	if err := rotation.CheckOwnable(secret); err != nil {
		return nil, err
	}
	// An owner that we may not read is taken on trust only at first. Later, the reference
	// may be missing because the owner was deleted with --cascade=orphan, and to put it
	// back would have the Secret deleted.
	err := w.api.checkOwner(ctx, secret.Namespace, *w.config.Owner)
	isTakenOnTrust := isFirstFill && apierrors.IsForbidden(err)
	if err != nil && !isTakenOnTrust {
		return nil, err
	}
	stored, err := w.update(ctx, w.config.WithOwner(secret))
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("adding one takes delete on the Secret, and with blockOwnerDeletion also update on the owner's finalizers: %w", err)
	}
	return stored, err
}

// untilOwnerRetry is positive while the back-off after an attempt to add the owner lasts.
func (w *secretWriter) untilOwnerRetry() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Until(w.retryAt)
}

func (w *secretWriter) ownerErr() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// checkOwner fails unless owner is known to be alive.
func (a *api) checkOwner(ctx context.Context, namespace string, owner metav1.OwnerReference) error {
	object, err := a.getOwner(ctx, namespace, owner)
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return fmt.Errorf("its owner %s %s cannot be read: %w", owner.Kind, owner.Name, err)
	case err != nil || object.GetUID() != owner.UID || object.GetDeletionTimestamp() != nil:
		return fmt.Errorf("its owner %s %s is gone or terminating", owner.Kind, owner.Name)
	default:
		return nil
	}
}

func (a *api) getOwner(ctx context.Context, namespace string, owner metav1.OwnerReference) (metav1.Object, error) {
	version, err := schema.ParseGroupVersion(owner.APIVersion)
	if err != nil {
		return nil, err
	}
	resources, err := a.client.Discover(ctx, version)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(resources, func(r metav1.APIResource) bool {
		isSubresource := strings.Contains(r.Name, "/")
		return r.Kind == owner.Kind && !isSubresource
	})
	if i < 0 {
		return nil, apierrors.NewNotFound(schema.GroupResource{Group: version.Group, Resource: owner.Kind}, owner.Name)
	}
	if !resources[i].Namespaced {
		namespace = ""
	}
	return a.client.Dynamic.Resource(version.WithResource(resources[i].Name)).Namespace(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
}
