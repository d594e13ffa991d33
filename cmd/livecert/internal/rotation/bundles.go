package rotation

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/kube/target"
	"github.com/livecert/livecert/internal/pki/trust"
	"github.com/livecert/livecert/internal/rotation/format"
)

// searchedKinds are those in which bundles are looked for. The command has to
// search, because only the replicas know their targets.
var searchedKinds = []target.Kind{target.MutatingWebhook, target.ValidatingWebhook, target.CRD, target.APIService, target.Provider, target.ConfigMap}

// A holder is an object that calls the Secret's server, or holds one of its CAs.
type holder struct {
	spec target.Spec
	// followers are the bundles that have to follow the Secret.
	followers []target.Bundle
	// others hold a CA that the Secret has or had, but nothing waits for them. They
	// are never called, or they hold an adopted CA for the sake of other servers.
	others []target.Bundle
	// insecure is set for an APIService that calls the server, and accepts any certificate.
	insecure bool
}

// findHolders returns what it could find, and why that may not be all.
func (c *cluster) findHolders(ctx context.Context, state *format.Inspection) (holders []holder, errs []error) {
	for _, kind := range searchedKinds {
		namespace := metav1.NamespaceAll
		if kind == target.ConfigMap && !c.allNamespaces {
			namespace = c.secret.Namespace
		}
		list := c.dynamic.Resource(kind.Resource()).Namespace(namespace).List
		err := command.EachItem(ctx, list, metav1.ListOptions{}, func(u *unstructured.Unstructured) {
			holders = append(holders, holdersIn(kind, u, state)...)
		})
		if err == nil {
			continue
		}
		if kind == target.Provider && c.isNotInstalled(kind) {
			continue
		}
		errs = append(errs, fmt.Errorf("list %s: %w", kind.Resource().Resource, err))
	}
	return holders, errs
}

// isNotInstalled asks discovery, because RBAC denies a list before the API server
// looks whether the resource exists.
func (c *cluster) isNotInstalled(kind target.Kind) bool {
	_, err := c.typed.Discovery().ServerResourcesForGroupVersion(kind.Resource().GroupVersion().String())
	return apierrors.IsNotFound(err)
}

// holdersIn returns at most one holder, or for a ConfigMap one for each key.
func holdersIn(kind target.Kind, u *unstructured.Unstructured, state *format.Inspection) []holder {
	var holders []holder
	for _, spec := range specsOf(kind, u) {
		object := spec.Parse(u)
		h := holder{spec: spec}
		for _, bundle := range object.Bundles {
			switch {
			case errors.Is(object.Unusable, target.ErrInsecure):
				h.insecure = state.CallsServer(bundle)
			case bundle.IsCalled() && mustFollow(state, spec, bundle):
				h.followers = append(h.followers, bundle)
			case slices.ContainsFunc(bundle.Recovered, state.Knows):
				h.others = append(h.others, bundle)
			}
		}
		if len(h.followers) > 0 || len(h.others) > 0 || h.insecure {
			holders = append(holders, h)
		}
	}
	return holders
}

func specsOf(kind target.Kind, u *unstructured.Unstructured) []target.Spec {
	if kind != target.ConfigMap {
		return []target.Spec{target.Named(kind, u.GetName())}
	}
	var specs []target.Spec
	data, _, _ := unstructured.NestedStringMap(u.Object, "data")
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if strings.Contains(data[key], "CERTIFICATE") {
			specs = append(specs, target.ConfigMapKey(u.GetNamespace(), u.GetName(), key))
		}
	}
	return specs
}

// mustFollow says whether a bundle has to keep up with the Secret's CAs.
func mustFollow(state *format.Inspection, spec target.Spec, bundle target.Bundle) bool {
	// The host decides first, because the bundle may have been wiped.
	if state.CallsServer(bundle) {
		return true
	}
	for _, ca := range bundle.Recovered {
		if state.MustGo(ca, spec, bundle) {
			return true
		}
		if state.Knows(ca) && state.Issued(ca) {
			return true
		}
		// An adopted CA may sign for other servers too, so in their entries it is no evidence.
		if bundle.Host == "" && trust.Contains(state.Published(), ca) {
			return true
		}
	}
	return false
}

// missingCAs returns the CAs that the Secret publishes, and that a bundle of h lacks.
func (h holder) missingCAs(state *format.Inspection) []*x509.Certificate {
	var missing []*x509.Certificate
	for _, ca := range state.Published() {
		if slices.ContainsFunc(h.followers, func(bundle target.Bundle) bool { return !trust.Contains(bundle.Trusted, ca) }) {
			missing = append(missing, ca)
		}
	}
	return missing
}

// retiredCAs returns the CAs that h still has, although the rotator is to remove them there.
func (h holder) retiredCAs(state *format.Inspection) []*x509.Certificate {
	var retired []*x509.Certificate
	for _, bundle := range h.followers {
		for _, ca := range bundle.Recovered {
			if state.MustGo(ca, h.spec, bundle) && !trust.Contains(retired, ca) {
				retired = append(retired, ca)
			}
		}
	}
	return retired
}

// otherCAs returns the CAs from elsewhere that h trusts when it calls the server.
// Whoever has the key of one can pose as the server, and no rotation changes that.
func (h holder) otherCAs(state *format.Inspection) []*x509.Certificate {
	var others []*x509.Certificate
	for _, bundle := range h.followers {
		others = trust.Union(others, state.OtherCAs(bundle))
	}
	return others
}

// objectsWith names the holders that have ca in any bundle.
func objectsWith(holders []holder, ca *x509.Certificate) []string {
	var objects []string
	for _, h := range holders {
		bundles := slices.Concat(h.followers, h.others)
		if slices.ContainsFunc(bundles, func(bundle target.Bundle) bool { return trust.Contains(bundle.Recovered, ca) }) {
			objects = append(objects, h.spec.String())
		}
	}
	return objects
}
