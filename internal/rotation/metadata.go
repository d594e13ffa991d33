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
	"github.com/livecert/livecert/internal/rotation/format"
)

// secretWith returns a copy of base with data set, and with any missing labels and
// annotations. A nil base stands for a new Secret. The copy keeps everything that is not
// ours, and the resourceVersion, which makes the write conditional.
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
	if secret.ResourceVersion == "" {
		// The owner of a deleted Secret may have been made again since, with another UID.
		secret.OwnerReferences = slices.DeleteFunc(secret.OwnerReferences, c.isOwner)
	}
	return secret
}

// recreated returns what to create in place of a deleted Secret, or nil if that is nil.
// It leaves out other people's data: whoever deleted a password does not want it back.
func recreated(deleted *corev1.Secret) *corev1.Secret {
	if deleted == nil {
		return nil
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       deleted.Namespace,
			Name:            deleted.Name,
			Labels:          untracked(deleted.Labels),
			Annotations:     untracked(deleted.Annotations),
			OwnerReferences: deleted.OwnerReferences,
		},
		// Most other types need keys that are not brought back.
		Type: corev1.SecretTypeTLS,
		Data: map[string][]byte{},
	}
	if deleted.Type == corev1.SecretTypeOpaque {
		secret.Type = deleted.Type
	}
	for key, value := range deleted.Data {
		if format.IsOwnKey(key) || key == format.KeyCRLs {
			secret.Data[key] = value
		}
	}
	return secret
}

// trackingPrefixes begin the labels and annotations by which Argo CD, kubectl and kapp
// know what they have applied. They prune whatever has one and is not in their
// manifests, and would do so again after each restore.
var trackingPrefixes = []string{
	"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "app.kubernetes.io/instance",
	corev1.LastAppliedConfigAnnotation, "applyset.kubernetes.io/", "kapp.k14s.io/",
}

func untracked(metadata map[string]string) map[string]string {
	metadata = maps.Clone(metadata)
	maps.DeleteFunc(metadata, func(key, _ string) bool {
		return slices.ContainsFunc(trackingPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	return metadata
}

func (c *Config) lacksMetadata(secret *corev1.Secret) bool {
	return lacksKey(secret.Labels, c.Labels) || lacksKey(secret.Annotations, c.Annotations)
}

func lacksKey(have, want map[string]string) bool {
	for key := range want {
		if _, ok := have[key]; !ok {
			return true
		}
	}
	return false
}

// withMissing leaves the values that are there, so that we never fight over one.
func withMissing(have, want map[string]string) map[string]string {
	if len(want) == 0 {
		return have
	}
	merged := maps.Clone(want)
	maps.Copy(merged, have)
	return merged
}

func unownedSecrets(in *input) []types.NamespacedName {
	var names []types.NamespacedName
	for _, s := range append([]secret{in.main}, in.extras...) {
		if s.IsWritable() && s.Object != nil && in.config.LacksOwner(s.Object) {
			names = append(names, s.subject.Secret)
		}
	}
	return names
}

// LacksOwner says whether secret should get the configured owner. One outside the main
// Secret's namespace should not: the garbage collector would not find the owner there,
// and would delete the Secret.
func (c *Config) LacksOwner(secret *corev1.Secret) bool {
	if c.Owner == nil || secret.Namespace != c.Main.Secret.Namespace {
		return false
	}
	return !slices.ContainsFunc(secret.OwnerReferences, c.isOwner)
}

// CheckOwnable fails if secret has data that must not be deleted with the owner.
func CheckOwnable(secret *corev1.Secret) error {
	others := format.OtherKeys(secret)
	if len(others) == 0 {
		return nil
	}
	return fmt.Errorf("deleting the owner would also delete its %s: check the Secret's name, or remove what is not needed", trust.List(others, trust.Quote))
}

// WithOwner returns a copy of secret that does not lack the owner. No plan adds the
// owner, because whether that is safe and allowed shows only when it is written.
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

func (c *Config) isOwner(ref metav1.OwnerReference) bool { return format.IsOwner(ref, c.Owner) }
