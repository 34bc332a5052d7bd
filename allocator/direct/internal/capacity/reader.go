package capacity

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// The bounds of what a Reader reports.
const (
	maxFleets    = 1000
	maxSums      = 16
	maxNameBytes = 64
)

// Reader follows one namespace for one router. It is not safe for concurrent use.
type Reader struct {
	// Opened has a signal when there may be new room.
	Opened chan struct{}

	tally     *Tally
	namespace string
	// clock is the Tally's at the last update, and told what the router knows since. It is nil before the first.
	clock    uint64
	told     map[string]*allocationpb.FleetCapacity
	listsAll bool
}

// NewReader returns a Reader, which must be closed.
func (t *Tally) NewReader(namespace string) *Reader {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &Reader{Opened: make(chan struct{}, 1), tally: t, namespace: namespace}
	t.readers[r] = true
	return r
}

// Close stops the signals.
func (r *Reader) Close() {
	r.tally.mu.Lock()
	defer r.tally.mu.Unlock()
	delete(r.tally.readers, r)
}

func (r *Reader) wake() {
	select {
	case r.Opened <- struct{}{}:
	default:
	}
}

// Next returns what has changed since it was last called, and whether that is anything.
func (r *Reader) Next() (update *allocationpb.CapacityUpdate, isNews bool) {
	t := r.tally
	t.mu.Lock()
	defer t.mu.Unlock()
	names, listsAll := r.names()
	update = &allocationpb.CapacityUpdate{Complete: r.told == nil, ListsAllFleets: listsAll}
	told := make(map[string]*allocationpb.FleetCapacity, len(names))
	for _, name := range names {
		f, earlier := t.fleets[r.namespace][name], r.told[name]
		if f != nil && f.changed <= r.clock && earlier != nil {
			told[name] = earlier
			continue
		}
		told[name] = f.describe(name)
		opened := f != nil && f.opened > r.clock
		if opened || !proto.Equal(told[name], earlier) {
			described := proto.CloneOf(told[name])
			described.Opened = opened
			update.Fleets = append(update.Fleets, described)
		}
	}
	for name := range r.told {
		if told[name] == nil {
			update.Removed = append(update.Removed, name)
		}
	}
	isNews = update.Complete || listsAll != r.listsAll || len(update.Fleets)+len(update.Removed) > 0
	r.clock, r.told, r.listsAll = t.clock, told, listsAll
	return update, isNews
}

// names returns the fleets to report, and whether there is no other.
func (r *Reader) names() (names []string, all bool) {
	declared := r.tally.declared[r.namespace]
	if declared == nil {
		declared = r.tally.declared[""]
	}
	names = slices.Collect(maps.Keys(r.tally.fleets[r.namespace]))
	for key := range declared {
		if key.Namespace == r.namespace {
			names = append(names, key.Name)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), maxFleets)], declared != nil && len(names) <= maxFleets
}

// describe takes nil for a fleet with no servers.
func (f *fleet) describe(name string) *allocationpb.FleetCapacity {
	if f == nil {
		return &allocationpb.FleetCapacity{Name: name}
	}
	return &allocationpb.FleetCapacity{
		Name: name, Ready: f.ready, Allocated: f.allocated, FreeCounters: f.counters.describe(), FreeLists: f.lists.describe(),
	}
}

func (s sums) describe() map[string]int64 {
	names := slices.Sorted(maps.Keys(s))
	room := map[string]int64{}
	for _, name := range names[:min(len(names), maxSums)] {
		room[wire.Shorten(name, maxNameBytes)] += s[name].room
	}
	return room
}
