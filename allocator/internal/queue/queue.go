// Package queue makes calls wait their turn for capacity.
//
// Calls with one demand stand in one line, and a call stands in a line for each
// cluster that could serve it. The oldest waiter asks: again and again if the
// cluster is Agones', and when it announces room if it is ours. A turn ends as
// served, full or failed:
//
//   - Served lets more of the line ask at once.
//   - Full narrows the line to its head again.
//   - Failed says nothing of the cluster. That waiter pauses, and holds up nobody.
package queue

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
)

// ErrFull means that the queue is at its limit.
var ErrFull = errors.New("too many calls are waiting for capacity")

// Fleet groups waiters in the status. It plays no part in their order.
type Fleet struct{ Namespace, Name string }

// Call is what the queue needs to know of a waiter.
type Call struct {
	Arrived time.Time
	Fleet   Fleet
	// OnlyFleet is the fleet that all its selectors name, if there is one.
	OnlyFleet string
	// Cost is how much it counts towards the limit.
	Cost int
}

// Queue is the waiters of one router.
type Queue struct {
	limit int
	began time.Time
	// These two let calls skip the lock while nobody waits, here or at another router.
	waiting     atomic.Int64
	othersWait  atomic.Bool
	firstJoined chan struct{}

	mu      sync.Mutex
	cost    int
	joined  uint64
	waiters map[*Waiter]bool
	lines   map[backend.Demand]*line
	pacers  map[uint64]*pacer // by the demands' cluster
	watched map[backend.Area]*watched
	// shared has the lines that other routers are told of, and others has theirs.
	shared map[*line]bool
	others map[backend.Demand][]summary
}

// New returns a Queue for waiters whose costs add up to at most limit.
func New(limit int) *Queue {
	return &Queue{
		limit: limit, began: time.Now(), waiters: map[*Waiter]bool{}, firstJoined: make(chan struct{}, 1), shared: map[*line]bool{},
		lines: map[backend.Demand]*line{}, pacers: map[uint64]*pacer{}, watched: map[backend.Area]*watched{},
	}
}

// IsEmpty reports whether nobody waits.
func (q *Queue) IsEmpty() bool { return q.waiting.Load() == 0 && !q.othersWait.Load() }

// Holds reports whether a newcomer must not ask, because it could only take a
// server that is due to a waiter. full is whether the cluster's last answer to
// that demand was "no server". Waiters whose own requests fail hold nobody back.
func (q *Queue) Holds(demand backend.Demand, full bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lines[demand]; l != nil && l.holds(q.now(), full) {
		return true
	}
	return slices.ContainsFunc(q.others[demand], func(other summary) bool { return other.Holds })
}

// Join adds a waiter, who stands in no line yet. It must Leave.
func (q *Queue) Join(call Call) (*Waiter, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	call.Cost = min(call.Cost, q.limit) // so that any request can wait alone
	if q.cost+call.Cost > q.limit {
		return nil, ErrFull
	}
	q.joined++
	w := &Waiter{queue: q, call: call, number: q.joined, turns: make(chan backend.Demand, 1)}
	q.cost += call.Cost
	q.waiters[w] = true
	if q.waiting.Add(1) == 1 {
		select {
		case q.firstJoined <- struct{}{}:
		default:
		}
	}
	return w, nil
}

// Depth is the waiters for one fleet.
type Depth struct {
	Fleet
	Waiters int
	Oldest  time.Duration
}

// Depths returns the fleets that have waiters, the deepest first.
func (q *Queue) Depths() []Depth {
	now := time.Now()
	byFleet := map[Fleet]Depth{}
	q.mu.Lock()
	for w := range q.waiters {
		fleet := w.call.Fleet
		d := byFleet[fleet]
		byFleet[fleet] = Depth{Fleet: fleet, Waiters: d.Waiters + 1, Oldest: max(d.Oldest, now.Sub(w.call.Arrived))}
	}
	q.mu.Unlock()
	return slices.SortedFunc(maps.Values(byFleet), func(a, b Depth) int {
		return cmp.Or(cmp.Compare(b.Waiters, a.Waiters), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}
