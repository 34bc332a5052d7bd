// Package capacity knows what each cluster's fleets have. Our own allocator says
// so on a stream, which also tells the queue when there may be room again.
package capacity

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/queue"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

const (
	// maxFleets bounds what is kept of one namespace, whatever a cluster sends.
	maxFleets = 1000
	// reportMemory outlasts a few of a FleetAutoscaler's default intervals.
	reportMemory = 2 * time.Minute
)

// Tracker is safe for concurrent use.
type Tracker struct {
	routes *routes.Follower
	queue  *queue.Queue

	mu    sync.Mutex
	views map[backend.Area]*view
	// reports are what is known of clusters that have no stream.
	reports map[backend.Area]map[string]report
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

type report struct {
	fleet *allocationpb.FleetCapacity
	at    time.Time
}

// Track starts watching the clusters that have our allocator, with the values of ctx, until Close.
func Track(ctx context.Context, follower *routes.Follower, waiters *queue.Queue) *Tracker {
	t := &Tracker{
		routes: follower, queue: waiters, local: map[string]bool{},
		views: map[backend.Area]*view{}, reports: map[backend.Area]map[string]report{}, busy: map[backend.Area]bool{},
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

// Fleets returns what is known of an area's fleets, by name. The caller must not change them.
func (t *Tracker) Fleets(area backend.Area) []*allocationpb.FleetCapacity {
	t.mu.Lock()
	defer t.mu.Unlock()
	var fleets []*allocationpb.FleetCapacity
	if v := t.views[area]; v != nil {
		fleets = slices.Collect(maps.Values(v.fleets))
	} else {
		t.expireReportsLocked(area)
		for _, r := range t.reports[area] {
			fleets = append(fleets, r.fleet)
		}
	}
	slices.SortFunc(fleets, func(a, b *allocationpb.FleetCapacity) int { return strings.Compare(a.GetName(), b.GetName()) })
	return fleets
}

// Lacks reports whether the cluster is known to have no such fleet in that area.
func (t *Tracker) Lacks(area backend.Area, fleet string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	v := t.views[area]
	return v != nil && v.listsAll && v.fleets[fleet] == nil
}

// Report takes in what a fleet has from another source than a stream, which counts for two minutes.
func (t *Tracker) Report(area backend.Area, fleet *allocationpb.FleetCapacity) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expireReportsLocked(area)
	if t.reports[area] == nil {
		t.reports[area] = map[string]report{}
	}
	if _, known := t.reports[area][fleet.GetName()]; known || len(t.reports[area]) < maxFleets {
		t.reports[area][fleet.GetName()] = report{fleet: fleet, at: time.Now()}
	}
}

func (t *Tracker) expireReportsLocked(area backend.Area) {
	maps.DeleteFunc(t.reports[area], func(_ string, r report) bool { return time.Since(r.at) > reportMemory })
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
