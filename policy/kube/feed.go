package kube

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	retryInterval = 500 * time.Millisecond
	// A refusal lasts until someone acts, and each one lands in the audit log.
	refusedInterval = 3 * time.Second
)

type name = types.NamespacedName

func compareNames(a, b name) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// feed mirrors the objects that a query selects. It does a Reflector's job,
// because a Reflector retries a lost API server without telling anyone, and
// waits up to a minute before it notices the server's return.
type feed[T any] struct {
	stop context.CancelFunc

	link    *link
	query   query
	convert func(object *unstructured.Unstructured, previous T) T

	mu    sync.Mutex
	items map[name]T // nil before the first list
	err   error      // why items is not being kept current
}

func startFeed[T any](l *link, q query, convert func(*unstructured.Unstructured, T) T) *feed[T] {
	ctx, stop := context.WithCancel(l.ctx)
	f := &feed[T]{stop: stop, link: l, query: q, convert: convert}
	l.tasks.Go(func() {
		for ctx.Err() == nil {
			retry := time.After(wait.Jitter(retryInterval, 1))
			if err := f.follow(ctx); err != nil && ctx.Err() == nil {
				f.fail(err)
				if refused(err) {
					retry = time.After(refusedInterval)
				}
			}
			l.pause(retry)
		}
	})
	return f
}

// state returns nil and nil until the first attempt has ended.
func (f *feed[T]) state() (map[name]T, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.items), f.err
}

// follow lists the objects and applies their changes, until the watch ends.
func (f *feed[T]) follow(ctx context.Context) error {
	contact := f.link.currentContact()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(contact, cancel)()

	objects := f.link.client.Resource(f.query.resource).Namespace(f.query.namespace)
	options := metav1.ListOptions{FieldSelector: f.query.selector()}
	list, err := objects.List(ctx, options)
	if err != nil {
		return cmp.Or(context.Cause(contact), err)
	}
	options.ResourceVersion = list.GetResourceVersion()
	changes, err := objects.Watch(ctx, options)
	if err != nil {
		return cmp.Or(context.Cause(contact), err)
	}
	defer changes.Stop()

	f.replace(list.Items)
	for event := range changes.ResultChan() {
		object, ok := event.Object.(*unstructured.Unstructured)
		if !ok || event.Type == watch.Error {
			break // the next list will tell whether anything is wrong
		}
		f.apply(event.Type, object)
	}
	return context.Cause(contact)
}

func (f *feed[T]) replace(objects []unstructured.Unstructured) {
	defer f.link.notify()
	f.mu.Lock()
	defer f.mu.Unlock()
	items := make(map[name]T, len(objects))
	for _, object := range objects {
		items[nameOf(&object)] = f.convert(&object, f.items[nameOf(&object)])
	}
	f.items, f.err = items, nil
}

func (f *feed[T]) apply(change watch.EventType, object *unstructured.Unstructured) {
	defer f.link.notify()
	f.mu.Lock()
	defer f.mu.Unlock()
	switch key := nameOf(object); change {
	case watch.Added, watch.Modified:
		f.items[key] = f.convert(object, f.items[key])
	case watch.Deleted:
		delete(f.items, key)
	}
}

// fail keeps the first error of a kind, so that an outage is one update and not one a retry.
func (f *feed[T]) fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil || apierrors.ReasonForError(err) != apierrors.ReasonForError(f.err) {
		f.err = f.query.explain(err)
		f.link.notify()
	}
}

func nameOf(object *unstructured.Unstructured) name {
	return name{Namespace: object.GetNamespace(), Name: object.GetName()}
}
