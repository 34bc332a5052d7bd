// Package capacity knows what the fleets have in each cluster that runs our allocator.
// That says so on a stream, which also tells the queue when there may be room again.
package capacity

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/queue"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

// maxFleets bounds what is kept of one namespace, whatever a cluster sends.
const maxFleets = 1000

// Tracker is safe for concurrent use.
type Tracker struct {
	routes *routes.Follower
	queue  *queue.Queue

	mu    sync.Mutex
	views map[backend.Area]*view
	// busy has the areas that are being watched, or whose watch has just failed.
	busy  map[backend.Area]bool
	local map[string]bool

	stop    context.CancelFunc
	running sync.WaitGroup
}

// view is what a live stream has said of one area.
type view struct {
	fleets   map[string]*allocationpb.FleetCapacity
	listsAll bool
}

// Track starts watching the clusters that have our allocator, with the values of ctx, until Close.
func Track(ctx context.Context, follower *routes.Follower, waiters *queue.Queue) *Tracker {
	t := &Tracker{
		routes: follower, queue: waiters, local: map[string]bool{},
		views: map[backend.Area]*view{}, busy: map[backend.Area]bool{},
	}
	ctx, t.stop = context.WithCancel(ctx)
	t.running.Go(func() { t.supervise(ctx) })
	return t
}

// Close ends the streams.
func (t *Tracker) Close() {
	t.stop()
	t.running.Wait()
}

// Fleets returns an area's fleets by name, and whether a stream tells of that area. The caller must not change them.
func (t *Tracker) Fleets(area backend.Area) (fleets []*allocationpb.FleetCapacity, watched bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	v := t.views[area]
	if v == nil {
		return nil, false
	}
	byName := func(a, b *allocationpb.FleetCapacity) int { return strings.Compare(a.GetName(), b.GetName()) }
	return slices.SortedFunc(maps.Values(v.fleets), byName), true
}

// Lacks reports whether the cluster is known to have no such fleet in that area.
func (t *Tracker) Lacks(area backend.Area, fleet string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	v := t.views[area]
	return v != nil && v.listsAll && v.fleets[fleet] == nil
}

// apply takes in an update, and wakes the lines that it may serve.
func (t *Tracker) apply(area backend.Area, update *allocationpb.CapacityUpdate) {
	t.mu.Lock()
	v := t.views[area]
	if v == nil || update.GetComplete() {
		v = &view{fleets: map[string]*allocationpb.FleetCapacity{}}
		t.views[area] = v
	}
	for _, name := range update.GetRemoved() {
		delete(v.fleets, name)
	}
	var opened []string
	for _, fleet := range update.GetFleets() {
		if v.fleets[fleet.GetName()] != nil || len(v.fleets) < maxFleets {
			v.fleets[fleet.GetName()] = fleet
		}
		if fleet.GetOpened() {
			opened = append(opened, fleet.GetName())
		}
	}
	v.listsAll = update.GetListsAllFleets() && len(v.fleets) < maxFleets
	t.mu.Unlock()

	if update.GetComplete() {
		t.queue.SetWatched(area, true)
	}
	t.queue.Opened(area, opened)
}

func (t *Tracker) forget(area backend.Area) {
	t.mu.Lock()
	delete(t.views, area)
	t.mu.Unlock()
	t.queue.SetWatched(area, false)
}
