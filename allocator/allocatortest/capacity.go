package allocatortest

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const fleetLabel = "agones.dev/fleet"

// capacity sums up the servers by fleet, and tells its watchers of changes. The ledger's lock guards it.
type capacity struct {
	fleets   map[fleetID]*allocationpb.FleetCapacity
	watchers map[*watcher]bool
}

type fleetID struct{ namespace, name string }

func fleetOf(gs *GameServer) fleetID { return fleetID{gs.Namespace, gs.Labels[fleetLabel]} }

// watcher is one stream of Watch.
type watcher struct {
	namespace string
	// changed has the fleets that it has yet to send, and whether they have opened.
	changed map[string]bool
	opened  chan struct{}
}

// replace counts after in place of before. Either may be nil.
func (c *capacity) replace(before, after *GameServer) {
	if before != nil {
		c.count(before, -1)
		c.notify(fleetOf(before), false)
	}
	if after != nil {
		c.count(after, 1)
		c.notify(fleetOf(after), opens(before, after))
	}
}

// count adds gs to its fleet that many times. A fleet stays when its last server has gone.
func (c *capacity) count(gs *GameServer, times int64) {
	id := fleetOf(gs)
	if c.fleets[id] == nil {
		c.fleets[id] = &allocationpb.FleetCapacity{Name: id.name, FreeCounters: map[string]int64{}, FreeLists: map[string]int64{}}
	}
	fleet := c.fleets[id]
	switch {
	case gs.isGone():
		return
	case gs.Allocated:
		fleet.Allocated += times
	default:
		fleet.Ready += times
	}
	for name, counter := range gs.Counters {
		fleet.FreeCounters[name] += times * counter.room()
	}
	for name, list := range gs.Lists {
		fleet.FreeLists[name] += times * list.room()
	}
}

// opens reports whether a change to a server could turn a miss into a hit.
func opens(before, after *GameServer) bool {
	if after.isGone() || before == nil {
		return !after.isGone()
	}
	if before.Allocated && !after.Allocated {
		return true
	}
	// All the room of a server that has just been taken is new to those who select Allocated ones.
	had := *before
	if after.Allocated && !before.Allocated {
		had = GameServer{}
	}
	for name, counter := range after.Counters {
		if counter.room() > had.Counters[name].room() {
			return true
		}
	}
	for name, list := range after.Lists {
		if list.room() > had.Lists[name].room() {
			return true
		}
	}
	return !maps.Equal(usersLabels(before), usersLabels(after))
}

func usersLabels(gs *GameServer) map[string]string {
	labels := maps.Clone(gs.Labels)
	maps.DeleteFunc(labels, isRouters)
	return labels
}

func (c *capacity) notify(id fleetID, opened bool) {
	for w := range c.watchers {
		if w.namespace != id.namespace {
			continue
		}
		w.changed[id.name] = w.changed[id.name] || opened
		if opened {
			select {
			case w.opened <- struct{}{}:
			default:
			}
		}
	}
}

// openAll tells the watchers that any fleet may have room.
func (l *ledger) openAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id := range l.capacity.fleets {
		l.capacity.notify(id, true)
	}
}

// addWatcher returns one for which every fleet has changed.
func (l *ledger) addWatcher(namespace string) *watcher {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := &watcher{namespace: namespace, changed: map[string]bool{}, opened: make(chan struct{}, 1)}
	for id := range l.capacity.fleets {
		if id.namespace == namespace {
			w.changed[id.name] = false
		}
	}
	l.capacity.watchers[w] = true
	return w
}

func (l *ledger) removeWatcher(w *watcher) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.capacity.watchers, w)
}

// changesFor returns the fleets that have changed since it was last called for w.
func (l *ledger) changesFor(w *watcher) (fleets []*allocationpb.FleetCapacity) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(w.changed)) {
		fleet := proto.CloneOf(l.capacity.fleets[fleetID{w.namespace, name}])
		fleet.Opened = w.changed[name]
		fleets = append(fleets, fleet)
	}
	clear(w.changed)
	return fleets
}
