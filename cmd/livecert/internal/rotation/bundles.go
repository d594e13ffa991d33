package rotation

import (
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/rotation"
)

// searched are the kinds in which bundles are looked for. Only the replicas know their targets.
var searched = []target.Kind{target.MutatingWebhook, target.ValidatingWebhook, target.CRD, target.APIService, target.Provider, target.ConfigMap}

// A holder is an object with those of its bundles that concern the Secret.
type holder struct {
	spec  target.Spec
	slots []target.Slot
}

// holders returns what it could find, and why that may not be all.
func (c *cluster) holders(ctx context.Context, in *rotation.Inspection) (found []holder, failures []error) {
	for _, kind := range searched {
		namespace := metav1.NamespaceAll
		if kind == target.ConfigMap && !c.allNamespaces {
			namespace = c.secret.Namespace
		}
		err := command.EachItem(ctx, c.objects.Resource(kind.Resource()).Namespace(namespace).List, metav1.ListOptions{}, func(u *unstructured.Unstructured) {
			for _, spec := range specsOf(kind, u) {
				if slots := slices.DeleteFunc(spec.Parse(u).Slots, func(slot target.Slot) bool { return !concerns(in, spec, slot) }); len(slots) > 0 {
					found = append(found, holder{spec, slots})
				}
			}
		})
		if err != nil && (kind != target.Provider || c.mayHave(kind)) {
			failures = append(failures, fmt.Errorf("list %s: %w", kind.Resource().Resource, err))
		}
	}
	return found, failures
}

// mayHave asks discovery, since RBAC denies a list before anyone looks whether the resource exists.
func (c *cluster) mayHave(kind target.Kind) bool {
	_, err := c.typed.Discovery().ServerResourcesForGroupVersion(kind.Resource().GroupVersion().String())
	return !apierrors.IsNotFound(err)
}

func specsOf(kind target.Kind, u *unstructured.Unstructured) (specs []target.Spec) {
	if kind != target.ConfigMap {
		return []target.Spec{target.Named(kind, u.GetName())}
	}
	data, _, _ := unstructured.NestedStringMap(u.Object, "data")
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if strings.Contains(data[key], "CERTIFICATE") {
			specs = append(specs, target.ConfigMapKey(u.GetNamespace(), u.GetName(), key))
		}
	}
	return specs
}

// concerns is true of a bundle with one of the Secret's CAs, and of one whose
// callers get its certificate, since that may have been wiped. An adopted CA may
// sign for other servers too, so in their entries it counts for nothing.
func concerns(in *rotation.Inspection, spec target.Spec, slot target.Slot) bool {
	if slot.Host != "" && in.Leaf != nil && in.Leaf.Cert().VerifyHostname(slot.Host) == nil {
		return true
	}
	return slices.ContainsFunc(slot.Recovered, func(ca *x509.Certificate) bool {
		return in.Knows(ca) && in.Issued(ca) || slot.Host == "" && holds(in.Published(), ca) || in.MustGo(ca, spec, slot)
	})
}

func holds(cas []*x509.Certificate, ca *x509.Certificate) bool {
	return slices.ContainsFunc(cas, ca.Equal)
}

func (h holder) lacks(ca *x509.Certificate) bool {
	return slices.ContainsFunc(h.slots, func(slot target.Slot) bool { return !holds(slot.Trusted, ca) })
}

// stale returns the CAs that it still has, although the rotator is to remove them there.
func (h holder) stale(in *rotation.Inspection) (cas []*x509.Certificate) {
	for _, slot := range h.slots {
		for _, ca := range slot.Recovered {
			if in.MustGo(ca, h.spec, slot) && !holds(cas, ca) {
				cas = append(cas, ca)
			}
		}
	}
	return cas
}
