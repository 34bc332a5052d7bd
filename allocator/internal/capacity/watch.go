package capacity

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

const (
	// After a change of policies, new connections are looked for at pauses that double.
	firstScan = 10 * time.Millisecond
	maxScan   = time.Second
	// maxSilence is more than two of the allocator's heartbeats.
	maxSilence = 12 * time.Second
	// retryAfter is the pause after a watch that got no update.
	retryAfter = 5 * time.Second
	// maxLocalNamespaces is a bound because callers choose them.
	maxLocalNamespaces = 256
)

// WatchLocal adds a namespace of the local allocator, which has no policy to name it. There must be such an allocator.
func (t *Tracker) WatchLocal(namespace string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.local) < maxLocalNamespaces {
		t.local[namespace] = true
	}
}

// LocalNamespaces returns those that WatchLocal was given, in order.
func (t *Tracker) LocalNamespaces() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.local))
}

// supervise starts a watch for each area whose cluster may have our allocator. It opens no connection for that.
func (t *Tracker) supervise(ctx context.Context) {
	for pause := firstScan; ; pause = min(2*pause, maxScan) {
		snapshot := t.routes.Snapshot()
		for _, route := range snapshot.Routes {
			t.startWatch(ctx, route, "")
		}
		for _, namespace := range t.LocalNamespaces() {
			t.startWatch(ctx, snapshot.Local, namespace)
		}
		select {
		case <-time.After(pause):
		case <-snapshot.Replaced:
			pause = firstScan
		case <-ctx.Done():
			return
		}
	}
}

func (t *Tracker) startWatch(ctx context.Context, route *routes.Route, namespace string) {
	area := route.Area(namespace)
	for _, endpoint := range route.Endpoints {
		if endpoint.Backend.Service().IsWorthWatching() && t.setBusy(area, true) {
			t.running.Go(func() {
				defer t.setBusy(area, false)
				t.watchAny(ctx, area, route.Endpoints)
			})
			return
		}
	}
}

// setBusy reports whether that is a change.
func (t *Tracker) setBusy(area backend.Area, busy bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.busy[area] == busy {
		return false
	}
	if busy {
		t.busy[area] = true
	} else {
		delete(t.busy, area)
	}
	return true
}

// watchAny follows the first endpoint that sends updates. A stream ends with its
// connection, and so with the last policy that leads there.
func (t *Tracker) watchAny(ctx context.Context, area backend.Area, endpoints []*routes.Endpoint) {
	var failed bool
	for _, endpoint := range endpoints {
		service := endpoint.Backend.Service()
		if service.IsWorthWatching() && t.watch(ctx, area, service) {
			return
		}
		if service.IsWorthWatching() { // so it was not Agones that refused
			failed = true
		}
	}
	if !failed {
		return
	}
	select {
	case <-time.After(retryAfter):
	case <-ctx.Done():
	}
}

// watch reports whether the stream had any update.
func (t *Tracker) watch(ctx context.Context, area backend.Area, service *backend.Service) (updated bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(maxSilence, cancel)
	defer silence.Stop()
	_ = service.Watch(ctx, area.Namespace, func(update *allocationpb.CapacityUpdate) { // lines poll again, whatever ended it
		silence.Reset(maxSilence)
		updated = true
		t.apply(area, update)
	})
	if updated {
		t.forget(area)
	}
	return updated
}
