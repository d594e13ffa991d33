package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/livecert/livecert/internal/target"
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

// parseSelections takes the spellings that kubectl takes and prints.
func parseSelections(args []string) ([]selection, error) {
	var selections []selection
	for _, arg := range args {
		word, name, named := strings.Cut(arg, "/")
		i := slices.IndexFunc(kinds, func(kind target.Kind) bool {
			word := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(word), "."+kind.Resource().Group), "s")
			return strings.EqualFold(word, string(kind)) || word == "crd" && kind == target.CRD
		})
		if i < 0 || named && name == "" {
			return nil, fmt.Errorf("%q is not KIND or KIND/NAME, where KIND is validatingwebhookconfiguration, mutatingwebhookconfiguration, crd or apiservice", arg)
		}
		selections = append(selections, selection{kinds[i], name})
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

// An entry is one place where an object names a server and its CAs.
type entry struct {
	object selection
	target.Slot
}

// A listing has results for what needs no handshake, such as a denied list.
type listing struct {
	entries []entry
	results []result
}

func (c *cluster) list(ctx context.Context, s selection) (found listing) {
	resource := c.objects.Resource(s.kind.Resource())
	add := func(u *unstructured.Unstructured) {
		object := selection{s.kind, u.GetName()}
		parsed := target.Named(s.kind, object.name).Parse(u)
		for _, slot := range parsed.Slots {
			if c.namespace == "" || slot.Service != nil && slot.Service.Namespace == c.namespace {
				found.entries = append(found.entries, entry{object, slot})
			}
		}
		switch err := parsed.Unusable; {
		case err == nil, errors.Is(err, target.ErrNoWebhook) && s.name == "":
		case errors.Is(err, target.ErrInsecure):
			found.results = append(found.results, resultOf(object, finding{
				Status: warning, Cause: "not-verified", Problem: "the API server accepts any certificate, because spec.insecureSkipTLSVerify is set",
				Cure: "replace that field with a caBundle",
			}))
		default:
			found.results = append(found.results, resultOf(object, finding{
				Status: unchecked, Cause: "no-webhook", Problem: err.Error(), Cure: "check that it is the right object",
			}))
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
		found.results = append(found.results, resultOf(s, notChecked(err, "check the name, and that kubectl can read it")))
	}
	return found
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
