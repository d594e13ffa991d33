package rotation

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/livecert/livecert/internal/pki/trust"
)

// secretWith returns a copy of base with data and any missing labels and annotations. A nil
// base stands for a new Secret. The copy keeps base's resourceVersion, which
// makes the write conditional, and everything else that is not ours.
func (c *Config) secretWith(name types.NamespacedName, base *corev1.Secret, data map[string][]byte) *corev1.Secret {
	secret := base.DeepCopy()
	if secret == nil {
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}, Type: corev1.SecretTypeTLS}
	}
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for key, value := range data {
		if value == nil {
			delete(secret.Data, key)
		} else {
			secret.Data[key] = value
		}
	}
	secret.Labels = withMissing(secret.Labels, c.Labels)
	secret.Annotations = withMissing(secret.Annotations, c.Annotations)
	if c.Owner != nil && secret.ResourceVersion == "" {
		// A remembered owner may be an earlier incarnation of ours, and gone.
		secret.OwnerReferences = slices.DeleteFunc(secret.OwnerReferences, c.isOwner)
	}
	return secret
}

// recreated returns what to create in place of a deleted Secret, or nil for nil.
func recreated(deleted *corev1.Secret) *corev1.Secret {
	if deleted == nil {
		return nil
	}
	data := maps.Clone(deleted.Data)
	maps.DeleteFunc(data, func(key string, _ []byte) bool { return !slices.Contains(restoredKeys, key) })
	kind := corev1.SecretTypeTLS
	if deleted.Type == corev1.SecretTypeOpaque {
		kind = deleted.Type
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: deleted.Namespace, Name: deleted.Name,
			Labels: untracked(deleted.Labels), Annotations: untracked(deleted.Annotations), OwnerReferences: deleted.OwnerReferences,
		},
		Type: kind,
		Data: data,
	}
}

// trackingKeys begin the labels and annotations by which Argo CD, kubectl and
// kapp know what they have applied. They prune whatever has one and is not in
// their manifests, and would do so again after each restore.
var trackingKeys = []string{
	"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "app.kubernetes.io/instance",
	corev1.LastAppliedConfigAnnotation, "applyset.kubernetes.io/", "kapp.k14s.io/",
}

func untracked(metadata map[string]string) map[string]string {
	metadata = maps.Clone(metadata)
	maps.DeleteFunc(metadata, func(key, _ string) bool {
		return slices.ContainsFunc(trackingKeys, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	return metadata
}

func (c *Config) lacksMetadata(secret *corev1.Secret) bool {
	return lacksKey(secret.Labels, c.Labels) || lacksKey(secret.Annotations, c.Annotations)
}

// LacksOwner is false outside the main Secret's namespace, where the garbage
// collector would not find the owner and would delete the Secret.
func (c *Config) LacksOwner(secret *corev1.Secret) bool {
	return c.Owner != nil && secret.Namespace == c.Main.Secret.Namespace && !slices.ContainsFunc(secret.OwnerReferences, c.isOwner)
}

// restoredKeys are the rotator's own, and that of the CRLs which it enforces.
var restoredKeys = []string{keyCert, keyKey, keyCAs, keyCRLs, keyCAKey, keyNextKey, keyCross, keyRecord, keyCheckpoint, keyLedger}

func otherKeys(secret *corev1.Secret) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(secret.Data)), func(key string) bool {
		return len(secret.Data[key]) == 0 || slices.Contains(restoredKeys, key)
	})
}

// unowned returns the managed Secrets that lack the owner.
func (d *decision) unowned() (names []types.NamespacedName) {
	for _, s := range append([]SecretView{d.view.Main}, d.view.Extras...) {
		if d.state != nil && s.ReadErr == nil && s.Object != nil && s.Refusal == nil && d.LacksOwner(s.Object) {
			names = append(names, types.NamespacedName{Namespace: s.Object.Namespace, Name: s.Object.Name})
		}
	}
	return names
}

// CheckOwnable fails if secret has data that must not go with the owner.
func CheckOwnable(secret *corev1.Secret) error {
	others := otherKeys(secret)
	if len(others) == 0 {
		return nil
	}
	return fmt.Errorf("deleting the owner would also delete its %s: check the Secret's name, or remove what is not needed", trust.List(others, trust.Quote))
}

// WithOwner returns a copy of secret that does not lack the owner. No plan adds
// it, because whether that is safe and allowed shows only when it is written.
func (c *Config) WithOwner(secret *corev1.Secret) *corev1.Secret {
	secret = secret.DeepCopy()
	if c.LacksOwner(secret) {
		owner := *c.Owner
		if metav1.GetControllerOfNoCopy(secret) != nil {
			owner.Controller = nil // The API server allows only one.
		}
		secret.OwnerReferences = append(secret.OwnerReferences, owner)
	}
	return secret
}

// isOwner is true of other incarnations too, so that replicas do not fight over them.
func (c *Config) isOwner(ref metav1.OwnerReference) bool {
	return ref.UID == c.Owner.UID || ref.Kind == c.Owner.Kind && ref.Name == c.Owner.Name
}

func lacksKey(have, want map[string]string) bool {
	for key := range want {
		if _, ok := have[key]; !ok {
			return true
		}
	}
	return false
}

func withMissing(have, want map[string]string) map[string]string {
	if len(want) == 0 {
		return have
	}
	merged := maps.Clone(want)
	maps.Copy(merged, have)
	return merged
}
