// Package capacity counts what each fleet has, and tells routers what has changed.
package capacity

import (
	"maps"
	"sync"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

// maxRoom is the most that one server adds to a sum, so that "unlimited" capacities do not overflow it.
const maxRoom = 1 << 40

// Tally is safe for concurrent use.
type Tally struct {
	mu sync.Mutex
	// fleets are those that have servers, by namespace and name.
	fleets map[string]map[string]*fleet
	// declared has the Fleet resources of each watched namespace, while they are known. "" is all namespaces.
	declared map[string]map[gameserver.Key]bool
	// clock counts the changes.
	clock   uint64
	readers map[*Reader]bool
}

type fleet struct {
	servers, ready, allocated int64
	counters, lists           sums
	// changed and opened are times on the Tally's clock.
	changed, opened uint64
}

// sums has the room in each counter, or in each list.
type sums map[string]sum

type sum struct{ servers, room int64 }

func (s sums) add(name string, sign, room int64) {
	total := s[name]
	total.servers += sign
	total.room += sign * min(max(room, 0), maxRoom)
	if total.servers == 0 {
		delete(s, name)
	} else {
		s[name] = total
	}
}

// New returns an empty Tally.
func New() *Tally {
	return &Tally{fleets: map[string]map[string]*fleet{}, declared: map[string]map[gameserver.Key]bool{}, readers: map[*Reader]bool{}}
}

// SetFleets says which Fleet resources a namespace has. nil means that this is not known.
func (t *Tally) SetFleets(namespace string, fleets map[gameserver.Key]bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.declared[namespace] = maps.Clone(fleets)
}

// Replace counts later in place of earlier. Either may be nil.
func (t *Tally) Replace(earlier, later *gameserver.Server) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clock++
	if later != nil {
		t.count(later, 1)
	}
	if earlier != nil {
		t.count(earlier, -1)
	}
	t.announce(earlier, later)
}

// Announce wakes the readers if a request could match later that could not match earlier. It counts neither.
func (t *Tally) Announce(earlier, later *gameserver.Server) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.clock++
	t.announce(earlier, later)
}

func (t *Tally) count(s *gameserver.Server, sign int64) {
	if t.fleets[s.Namespace] == nil {
		t.fleets[s.Namespace] = map[string]*fleet{}
	}
	fleets, name := t.fleets[s.Namespace], s.Labels[gameserver.FleetLabel]
	f := fleets[name]
	if f == nil {
		f = &fleet{counters: sums{}, lists: sums{}}
		fleets[name] = f
	}
	f.changed = t.clock
	f.servers += sign
	if f.servers == 0 {
		delete(fleets, name)
	}
	switch {
	case s.Is(gameserver.Ready):
		f.ready += sign
	case s.Is(gameserver.Allocated):
		f.allocated += sign
	default:
		return
	}
	for name, counter := range s.Counters {
		f.counters.add(name, sign, counter.Available())
	}
	for name, list := range s.Lists {
		f.lists.add(name, sign, list.Available())
	}
}

func (t *Tally) announce(earlier, later *gameserver.Server) {
	if later == nil || !opens(earlier, later) {
		return
	}
	if f := t.fleets[later.Namespace][later.Labels[gameserver.FleetLabel]]; f != nil {
		f.changed, f.opened = t.clock, t.clock
	}
	for r := range t.readers {
		if r.namespace == later.Namespace {
			r.wake()
		}
	}
}

// opens reports whether a change to a server could turn a miss into a hit.
func opens(earlier, later *gameserver.Server) bool {
	if !later.Is(gameserver.Ready) && !later.Is(gameserver.Allocated) {
		return false
	}
	if earlier == nil || !earlier.Is(later.State) && later.State == gameserver.Ready {
		return true
	}
	var counters map[string]gameserver.Counter
	var lists map[string]gameserver.List
	if earlier.Is(later.State) { // else all its room is new to those who backfill
		counters, lists = earlier.Counters, earlier.Lists
	}
	for name, counter := range later.Counters {
		if counter.Available() > max(counters[name].Available(), 0) {
			return true
		}
	}
	for name, list := range later.Lists {
		if list.Available() > max(lists[name].Available(), 0) {
			return true
		}
	}
	return !hasLabelsOf(earlier, later) || !hasLabelsOf(later, earlier)
}

// hasLabelsOf reports whether s has all of other's labels that are not those of routers.
func hasLabelsOf(s, other *gameserver.Server) bool {
	for name, value := range other.Labels {
		if own, ok := s.Labels[name]; (!ok || own != value) && !gameserver.IsOwn(name) {
			return false
		}
	}
	return true
}
