package kube

import (
	"cmp"
	"context"
	"maps"
	"math"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

// retries spaces out requests that an API server which answers has turned down.
// A refusal lasts until someone acts, and each one lands in the audit log.
var retries = wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt, Cap: 20 * time.Second}

// healthyWatch is how long a watch must have lasted for its end to count as routine.
const healthyWatch = 5 * time.Second

type name = types.NamespacedName

func compareNames(a, b name) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// feed mirrors the objects that a query selects. It does a Reflector's job,
// because a Reflector retries a lost API server without telling anyone, and
// waits up to a minute before it notices the server's return.
type feed[T any] struct {
	stop context.CancelFunc

	client  *client
	query   query
	convert func(object *unstructured.Unstructured, previous T) T

	mu    sync.Mutex
	items map[name]T // nil before the first list
	err   error      // why items is not being kept current
}

func startFeed[T any](c *client, q query, convert func(*unstructured.Unstructured, T) T) *feed[T] {
	ctx, stop := context.WithCancel(c.ctx)
	f := &feed[T]{stop: stop, client: c, query: q, convert: convert}
	c.tasks.Go(func() {
		for ctx.Err() == nil {
			f.runDuring(ctx, c.period.Load())
		}
	})
	return f
}

// runDuring keeps the feed current until p ends. In an outage it sends nothing,
// and leaves it to the client's probe to find the API server again.
func (f *feed[T]) runDuring(ctx context.Context, p *period) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	release := context.AfterFunc(p.ctx, cancel)
	defer release()
	if p.outage != nil {
		f.fail(p.outage)
		<-ctx.Done()
		return
	}
	backoff := retries
	for ctx.Err() == nil {
		began := time.Now()
		err := f.follow(ctx)
		if err != nil && p.ctx.Err() == nil {
			f.fail(err)
		}
		if time.Since(began) > healthyWatch {
			backoff = retries
		}
		select {
		case <-time.After(backoff.Step()):
		case <-ctx.Done():
		}
	}
}

// state returns nil and nil until the first attempt has ended.
func (f *feed[T]) state() (map[name]T, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.items), f.err
}

// follow lists the objects and applies their changes, until the watch ends.
func (f *feed[T]) follow(ctx context.Context) error {
	objects := f.client.api.Resource(f.query.resource).Namespace(f.query.namespace)
	options := metav1.ListOptions{FieldSelector: f.query.selector()}
	list, err := objects.List(ctx, options)
	if err != nil {
		return err
	}
	options.ResourceVersion = list.GetResourceVersion()
	changes, err := objects.Watch(ctx, options)
	if err != nil {
		return err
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
	return nil
}

func (f *feed[T]) replace(objects []unstructured.Unstructured) {
	defer f.client.notify()
	f.mu.Lock()
	defer f.mu.Unlock()
	items := make(map[name]T, len(objects))
	for _, object := range objects {
		key := nameOf(&object)
		items[key] = f.convert(&object, f.items[key])
	}
	f.items = items
	f.err = nil
}

func (f *feed[T]) apply(change watch.EventType, object *unstructured.Unstructured) {
	defer f.client.notify()
	f.mu.Lock()
	defer f.mu.Unlock()
	key := nameOf(object)
	switch change {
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
		f.client.notify()
	}
}

func nameOf(object *unstructured.Unstructured) name {
	return name{Namespace: object.GetNamespace(), Name: object.GetName()}
}
