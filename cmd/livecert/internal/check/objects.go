package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/livecert/livecert/internal/kube/target"
)

// pageSize is small because a CRD with its schema can have a megabyte.
const pageSize = 100

var kinds = []target.Kind{target.ValidatingWebhook, target.MutatingWebhook, target.CRD, target.APIService}

// A selection is one object, or without a name all of its kind.
type selection struct {
	kind target.Kind
	name string
}

func (s selection) String() string {
	return strings.TrimSuffix(strings.ToLower(string(s.kind))+"/"+s.name, "/")
}

// parseSelections takes the spellings that kubectl takes and prints. A word
// after a bare KIND is a name, unless it is a kind itself.
func parseSelections(args []string) ([]selection, error) {
	var selections []selection
	var bare target.Kind
	for _, arg := range args {
		word, name, named := strings.Cut(arg, "/")
		i := slices.IndexFunc(kinds, func(kind target.Kind) bool {
			word := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(word), "."+kind.Resource().Group), "s")
			return strings.EqualFold(word, string(kind)) || word == "crd" && kind == target.CRD
		})
		switch {
		case i >= 0 && !named:
			selections, bare = append(selections, selection{kind: kinds[i]}), kinds[i]
		case i >= 0 && name != "":
			selections, bare = append(selections, selection{kinds[i], name}), ""
		case bare != "" && !named && word != "":
			if last := len(selections) - 1; selections[last].name == "" {
				selections = selections[:last]
			}
			selections = append(selections, selection{bare, word})
		default:
			return nil, fmt.Errorf("%q is not KIND or KIND/NAME, where KIND is validatingwebhookconfiguration, mutatingwebhookconfiguration, crd or apiservice", arg)
		}
	}
	if len(args) == 0 {
		for _, kind := range kinds {
			selections = append(selections, selection{kind: kind})
		}
	}
	// An object is not checked again if its whole kind is.
	all := slices.Clone(selections)
	return slices.DeleteFunc(selections, func(s selection) bool {
		return s.name != "" && slices.Contains(all, selection{kind: s.kind})
	}), nil
}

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
		err = eachItem(ctx, resource.List, metav1.ListOptions{}, add)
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

// eachItem lists page by page.
func eachItem[List, Item runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), opts metav1.ListOptions, visit func(Item)) error {
	pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) { return list(ctx, opts) })
	pages.PageSize, pages.PageBufferSize = pageSize, 1
	return pages.EachListItem(ctx, opts, func(item runtime.Object) error {
		visit(item.(Item))
		return nil
	})
}
