package orphans

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// retryInterval is how soon a failed request is made again, and a server that was too young is looked at again.
const retryInterval = 2 * time.Second

// Event is what Watch did with a server, or a change in its own state.
type Event struct {
	Time    time.Time `json:"time"`
	Context string    `json:"context"`
	// Exactly one of the rest is set.
	Result   *Result `json:"server,omitempty"`
	Watching string  `json:"watching,omitempty"`
	Error    string  `json:"error,omitempty"`
}

// Watch reaps each server as soon as it is marked, and clears our labels from those that
// return to Ready. It outlasts outages, and returns when ctx ends or it may watch nothing.
func (c *Cluster) Watch(ctx context.Context, options ReapOptions, events chan<- Event) {
	if c.unusable != nil {
		events <- Event{Time: time.Now(), Context: c.Context, Error: c.unusable.Error()}
		return
	}
	var watchers sync.WaitGroup
	for _, namespace := range c.namespaces {
		w := &watcher{cluster: c, namespace: namespace, options: options, events: events}
		watchers.Go(func() { w.run(ctx) })
	}
	watchers.Wait()
}

// watcher follows the servers that routers have labelled, in one namespace or in all.
//
// It uses no informer. That would list again without saying so, and a witness must know that it has missed nothing.
type watcher struct {
	cluster   *Cluster
	namespace string
	options   ReapOptions
	events    chan<- Event

	// version is the resourceVersion up to which every change has been seen. It is empty before a list.
	version   string
	witnesses map[types.UID]*witness
	// open has the servers that are marked or have stale labels, with what was last reported of each.
	open map[types.UID]Result
	// state is the last Event about the watcher itself.
	state Event
}

func (w *watcher) run(ctx context.Context) {
	for {
		verb, step := "watch", w.follow
		if w.version == "" {
			verb, step = "list", w.list
		}
		err := step(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			continue
		case apierrors.IsResourceExpired(err), apierrors.IsGone(err):
			w.version = ""
			continue
		}
		w.setState(Event{Error: explain(err, verb, w.namespace).Error()})
		if apierrors.IsForbidden(err) {
			return
		}
		select {
		case <-ctx.Done():
		case <-time.After(retryInterval):
		}
	}
}

// list starts afresh, as a witness to nothing.
func (w *watcher) list(ctx context.Context) (err error) {
	w.witnesses, w.open = map[types.UID]*witness{}, map[types.UID]Result{}
	w.version, err = w.cluster.visitNamespace(ctx, w.namespace, attemptLabel, func(object *unstructured.Unstructured) {
		server := newServer(object)
		w.witnesses[server.uid] = &witness{latest: server}
		w.open[server.uid] = Result{}
	})
	return err
}

// follow handles the changes that one request brings.
func (w *watcher) follow(ctx context.Context) error {
	stream, err := w.cluster.client.Namespace(w.namespace).Watch(ctx, metav1.ListOptions{
		LabelSelector: attemptLabel, ResourceVersion: w.version, AllowWatchBookmarks: true,
		// The API server ends it before the client's timeout, which then ends only a silent one.
		TimeoutSeconds: new(max(int64(w.cluster.timeout.Seconds()/2), 1)),
	})
	if err != nil {
		return err
	}
	defer stream.Stop()
	opened := time.Now()
	w.setState(Event{Watching: cmp.Or(w.namespace, "*")})
	w.settleAll(ctx)
	retry := time.NewTicker(retryInterval)
	defer retry.Stop()
	for {
		select {
		case <-retry.C:
			w.settleAll(ctx)
		case change, ok := <-stream.ResultChan():
			if !ok && time.Since(opened) < time.Second/2 { // client-go hides a connection that is cut at once
				return errors.New("the connection ended at once")
			}
			if !ok {
				return nil
			}
			if err := w.handle(ctx, change); err != nil {
				return err
			}
		}
	}
}

func (w *watcher) handle(ctx context.Context, change watch.Event) error {
	object, ok := change.Object.(*unstructured.Unstructured)
	if change.Type == watch.Error || !ok {
		return apierrors.FromObject(change.Object)
	}
	w.version = object.GetResourceVersion()
	uid := object.GetUID()
	switch {
	case change.Type == watch.Bookmark:
	case change.Type == watch.Deleted, object.GetDeletionTimestamp() != nil: // Deleted also means that it has lost the label
		delete(w.witnesses, uid)
		delete(w.open, uid)
	default:
		if w.witnesses[uid] == nil {
			w.witnesses[uid] = new(witness)
		}
		w.witnesses[uid].see(newServer(object))
		_ = w.settle(ctx, uid) // it was reported, and is tried again
	}
	return nil
}

func (w *watcher) settleAll(ctx context.Context) {
	for uid := range w.open {
		if err := w.settle(ctx, uid); err != nil && !isAnswer(err) { // each further server would wait for the timeout too
			return
		}
	}
}

// settle does what a server's latest version calls for, and reports that unless it has before.
func (w *watcher) settle(ctx context.Context, uid types.UID) (err error) {
	seen := w.witnesses[uid]
	var result Result
	switch {
	case seen.hasStaleLabels():
		result, err = w.cluster.clearLabels(ctx, seen.latest, w.options.DryRun)
	case seen.latest.marked:
		result, err = w.cluster.reapOne(ctx, seen.latest, seen.doubt(), time.Now(), w.options)
	default:
		delete(w.open, uid)
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if last := w.open[uid]; result.Action != last.Action || result.Reason != last.Reason {
		w.emit(Event{Result: &result})
	}
	w.open[uid] = result
	if result.Action != Kept && result.Action != Failed {
		delete(w.open, uid)
	}
	return err
}

// setState reports a state of the watcher, if it is new.
func (w *watcher) setState(state Event) {
	if state != w.state {
		w.state = state
		w.emit(state)
	}
}

func (w *watcher) emit(event Event) {
	event.Time, event.Context = time.Now(), w.cluster.Context
	w.events <- event
}
