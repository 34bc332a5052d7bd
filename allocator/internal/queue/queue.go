// Package queue makes calls wait their turn for capacity.
//
// Agones cannot say whether it has room without taking it, so the oldest waiter
// is the probe. Calls that want the same thing from a cluster stand in one
// line, and a call stands in a line for each cluster that could serve it. While
// a line's answers are "no server" only its head asks. Each success lets more
// ask at once, and a miss narrows it again.
package queue

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ErrFull means that the queue is at its limit.
var ErrFull = errors.New("too many calls are waiting for capacity")

// LineID is what the waiters of one line have in common.
type LineID struct {
	Cluster string
	// Fingerprint stands for the namespace and the selectors.
	Fingerprint uint64
}

// Fleet groups waiters in the status. It plays no part in their order.
type Fleet struct{ Namespace, Name string }

// Queue is the waiters of one router.
type Queue struct {
	limit int
	// waiting lets calls skip the lock while nobody waits.
	waiting atomic.Int64

	mu      sync.Mutex
	cost    int
	waiters map[*Waiter]bool
	lines   map[LineID]*line
}

// New returns a Queue for waiters whose costs add up to at most limit.
func New(limit int) *Queue {
	return &Queue{limit: limit, waiters: map[*Waiter]bool{}, lines: map[LineID]*line{}}
}

// IsEmpty reports whether nobody waits.
func (q *Queue) IsEmpty() bool { return q.waiting.Load() == 0 }

// IsTaken reports whether a newcomer who asked now could pass someone in the
// line. It could not if the line is handing out servers and all have had their turn.
func (q *Queue) IsTaken(id LineID) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lines[id]
	if l == nil {
		return false
	}
	return !l.isFlowing(time.Now()) || l.waiters.Len() > l.asking
}

// Join adds a waiter, who stands in no line yet. It must Leave.
func (q *Queue) Join(arrived time.Time, fleet Fleet, cost int) (*Waiter, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	cost = min(cost, q.limit) // so that any request can wait alone
	if q.cost+cost > q.limit {
		return nil, ErrFull
	}
	w := &Waiter{queue: q, arrived: arrived, fleet: fleet, cost: cost, turns: make(chan LineID, 1)}
	q.cost += cost
	q.waiters[w] = true
	q.waiting.Add(1)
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
		d := byFleet[w.fleet]
		byFleet[w.fleet] = Depth{Fleet: w.fleet, Waiters: d.Waiters + 1, Oldest: max(d.Oldest, now.Sub(w.arrived))}
	}
	q.mu.Unlock()
	return slices.SortedFunc(maps.Values(byFleet), func(a, b Depth) int {
		return cmp.Or(cmp.Compare(b.Waiters, a.Waiters), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
}
