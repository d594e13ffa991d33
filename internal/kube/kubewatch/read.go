package kubewatch

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// pageSize keeps each answer to a selector's list small. A CRD can run to a megabyte.
const pageSize = 50

// Refresh reads the objects live. Once it has returned nil, the cache is at least
// as new as the cluster was when Refresh was called, however far the watch lags.
// Its failures go to the caller, and not to OnHealth.
func (w *Watcher[T]) Refresh(ctx context.Context) error {
	before := w.cache.load()
	read, err := w.readLive(ctx, before)
	if err != nil && !errors.Is(err, errNotInstalled) {
		return err
	}
	read.isLiveRead = true
	return w.store(read, before)
}

// readLive makes the cheapest request that tells what the objects are now.
func (w *Watcher[T]) readLive(ctx context.Context, cached content[T]) (snapshot[T], error) {
	ignoreSlowness := func() {}
	switch {
	case w.cfg.Get != nil:
		var object T
		err := request(ctx, ignoreSlowness, func(ctx context.Context) (err error) {
			object, err = w.cfg.Get(ctx)
			return err
		})
		if err == nil {
			return snapshot[T]{objects: []T{object}, version: object.GetResourceVersion()}, nil
		}
		if !apierrors.IsNotFound(err) {
			return snapshot[T]{}, err
		}
		// A 404 has no resource version, so it cannot be put in order with the events
		// of the watch, and it may be a proxy's. An empty list has neither flaw.
	case cached.updates > 0:
		metadata, err := w.list(ctx, w.cfg.ListMetadata, ignoreSlowness)
		if err != nil {
			return snapshot[T]{}, err
		}
		if haveSameVersions(metadata.objects, cached.objects) {
			return snapshot[T]{objects: cached.objects, version: metadata.version}, nil
		}
	}
	return w.list(ctx, w.cfg.List, ignoreSlowness)
}

// store gives the cache the result of a read that began when it held before.
func (w *Watcher[T]) store(read snapshot[T], before content[T]) error {
	changed, err := w.cache.replace(read, before.updates)
	if changed {
		w.reportChange()
	}
	// If the two agree, it does not matter which is the newer.
	if err != nil && haveSameVersions(read.objects, w.cache.load().objects) {
		return nil
	}
	return err
}

// list reads all pages, each under deadlines of its own. It asks for no resource
// version. That makes the read consistent, so a lagging API server cannot hand back
// an older object.
func (w *Watcher[T]) list(ctx context.Context, listPage ListFunc, onSlow func()) (snapshot[T], error) {
	select {
	case w.listSlots <- struct{}{}:
		defer func() { <-w.listSlots }()
	case <-ctx.Done():
		return snapshot[T]{}, context.Cause(ctx)
	}
	pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (page runtime.Object, err error) {
		err = request(ctx, onSlow, func(ctx context.Context) (err error) {
			page, err = listPage(ctx, opts)
			return err
		})
		return page, err
	})
	pages.PageSize = 0
	if w.cfg.Selector != nil {
		pages.PageSize = pageSize
	}
	list, _, err := pages.List(ctx, w.listOptions())
	if apierrors.IsNotFound(err) && !w.cfg.BuiltIn {
		return snapshot[T]{}, errNotInstalled
	}
	if err != nil {
		return snapshot[T]{}, err
	}
	return w.snapshotOf(list)
}

func (w *Watcher[T]) snapshotOf(list runtime.Object) (snapshot[T], error) {
	listMeta, err := meta.ListAccessor(list)
	if err != nil {
		return snapshot[T]{}, err
	}
	read := snapshot[T]{version: listMeta.GetResourceVersion()}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		if object, ok := item.(T); ok && w.selects(object) {
			read.objects = append(read.objects, object)
		}
		return nil
	})
	slices.SortFunc(read.objects, compareNames)
	return read, err
}

func (w *Watcher[T]) listOptions() metav1.ListOptions {
	if w.cfg.Selector != nil {
		return metav1.ListOptions{LabelSelector: w.cfg.Selector.String()}
	}
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", w.cfg.Name).String()}
}

// selects repeats the API server's selection, because fake clients ignore selectors.
func (w *Watcher[T]) selects(object T) bool {
	if w.cfg.Selector != nil {
		return w.cfg.Selector.Matches(labels.Set(object.GetLabels()))
	}
	return object.GetName() == w.cfg.Name
}
