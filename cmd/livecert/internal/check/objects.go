package check

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/kube/target"
)

// A listing is what was found in the selected objects.
type listing struct {
	entries []entry
	// results are for what has no entry to check, such as a list that was denied.
	results []result
}

func (c *cluster) list(ctx context.Context, s selection) listing {
	var found listing
	err := c.eachObject(ctx, s, func(u *unstructured.Unstructured) {
		entries, err := entriesOf(s.kind, u)
		switch {
		case err == nil:
			found.entries = append(found.entries, entries...)
		case errors.Is(err, target.ErrNoWebhook) && s.name == "":
			// Most CRDs and APIServices call no server. That matters only if the user named one.
		default:
			found.addResult(selection{kind: s.kind, name: u.GetName()}, noWebhook(err.Error()))
		}
	})
	if apierrors.IsNotFound(err) {
		found.addResult(s, notChecked(err, "check the name, and that kubectl can read it"))
	} else if err != nil {
		found.addResult(s, notChecked(err, "check that this is the right cluster, and that kubectl can reach it"))
	}
	return found
}

func (c *cluster) eachObject(ctx context.Context, s selection, visit func(*unstructured.Unstructured)) error {
	resource := c.dynamic.Resource(s.kind.Resource())
	if s.name == "" {
		return command.EachItem(ctx, resource.List, metav1.ListOptions{}, visit)
	}
	u, err := resource.Get(ctx, s.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	visit(u)
	return nil
}

func (l *listing) addResult(object selection, f finding) {
	l.results = append(l.results, result{Object: object.String(), Findings: []finding{f}})
}

func noWebhook(why string) finding {
	return finding{Status: unchecked, Cause: "no-webhook", Problem: why, Cure: "check that it is the right object"}
}

// inNamespace keeps the entries that call a Service in namespace. An object that
// the user named, and that loses all its entries, gets a result which says so.
func (l *listing) inNamespace(namespace string, selections []selection) listing {
	kept := listing{results: l.results}
	inside := sets.New[selection]()
	outside := sets.New[selection]()
	for _, e := range l.entries {
		if e.Service != nil && e.Service.Namespace == namespace {
			kept.entries = append(kept.entries, e)
			inside.Insert(e.object)
		} else {
			outside.Insert(e.object)
		}
	}
	for object := range outside.Difference(inside) {
		if slices.Contains(selections, object) {
			kept.addResult(object, noWebhook("it calls no Service in the namespace "+namespace))
		}
	}
	return kept
}
