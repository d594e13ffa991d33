package command

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// pageSize is small because a CRD with its schema can have a megabyte.
const pageSize = 100

// EachItem calls visit for each object of a list, which it fetches page by page.
func EachItem[List, Item runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), opts metav1.ListOptions, visit func(Item)) error {
	pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) { return list(ctx, opts) })
	pages.PageSize = pageSize
	pages.PageBufferSize = 1
	return pages.EachListItem(ctx, opts, func(item runtime.Object) error {
		visit(item.(Item))
		return nil
	})
}
