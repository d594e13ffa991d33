package check

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/livecert/livecert/cmd/livecert/internal/command"
	"github.com/livecert/livecert/internal/kube/target"
)

// A listing has results for what needs no handshake, such as a denied list.
type listing struct {
	entries []entry
	results []result
}

func (c *cluster) list(ctx context.Context, s selection) (found listing) {
	resource := c.objects.Resource(s.kind.Resource())
	add := func(u *unstructured.Unstructured) {
		entries, err := entriesOf(s.kind, u)
		found.entries = append(found.entries, entries...)
		if err != nil && (s.name != "" || !errors.Is(err, target.ErrNoWebhook)) {
			found.results = append(found.results, resultOf(selection{s.kind, u.GetName()}, noWebhook(err.Error())))
		}
	}
	var err error
	if s.name == "" {
		err = command.EachItem(ctx, resource.List, metav1.ListOptions{}, add)
	} else {
		var u *unstructured.Unstructured
		if u, err = resource.Get(ctx, s.name, metav1.GetOptions{}); err == nil {
			add(u)
		}
	}
	if err != nil {
		cure := "check that this is the right cluster, and that kubectl can reach it"
		if apierrors.IsNotFound(err) {
			cure = "check the name, and that kubectl can read it"
		}
		found.results = append(found.results, resultOf(s, notChecked(err, cure)))
	}
	return found
}

func noWebhook(why string) finding {
	return finding{Status: unchecked, Cause: "no-webhook", Problem: why, Cure: "check that it is the right object"}
}

// inNamespace keeps the entries that call a Service there. It has a result for
// each object that was asked for by name and has none.
func inNamespace(namespace string, selections []selection, entries []entry) (kept []entry, results []result) {
	lost := map[selection]bool{}
	for _, e := range entries {
		if e.Service != nil && e.Service.Namespace == namespace {
			kept = append(kept, e)
		} else if slices.Contains(selections, e.object) {
			lost[e.object] = true
		}
	}
	for object := range lost {
		if !slices.ContainsFunc(kept, func(e entry) bool { return e.object == object }) {
			results = append(results, resultOf(object, noWebhook("it calls no Service in the namespace "+namespace)))
		}
	}
	return kept, results
}
