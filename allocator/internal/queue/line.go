package queue

import (
	"container/list"
	"slices"
	"time"
)

const (
	// probeEvery paces a line whose answers are "no server". Agones' batches make it slower still.
	probeEvery = 250 * time.Millisecond
	// Each success lets growth more ask at once. So the number triples with
	// each batch, and a thousand new servers are handed out in eight.
	growth = 2
	// maxWindow fits on one connection. More would spill to other replicas, which then contend.
	maxWindow = 400
	// turnSpacing lets turns reach the cluster in their order, which decides who gets the last servers.
	turnSpacing = 200 * time.Microsecond
	// flowingFor is how long after a success a line counts as handing out servers.
	flowingFor = 2 * time.Second

	// A line holds its turn for an older waiter who is asking another cluster,
	// but not for one whose answer is overdue, and not for ever.
	overdueAfter = 1200 * time.Millisecond
	maxHold      = 2 * time.Second
	// maxPassed bounds the search for a waiter who wants the turn.
	maxPassed = 2048
)

// line is the waiters for one thing from one cluster. The queue's lock guards it.
type line struct {
	id      LineID
	queue   *Queue
	waiters list.List // of *Waiter, oldest first

	window, asking int // how many may ask at once, and how many do
	servedAt       time.Time
	askedAt        time.Time
	notBefore      time.Time
	heldSince      time.Time

	timer  *time.Timer
	wakeAt time.Time // zero unless the timer is set
}

func (q *Queue) lineLocked(id LineID) *line {
	if q.lines[id] == nil {
		q.lines[id] = &line{id: id, queue: q, window: 1}
	}
	return q.lines[id]
}

func (l *line) insert(w *Waiter) place {
	for e := l.waiters.Back(); e != nil; e = e.Prev() {
		if !e.Value.(*Waiter).arrived.After(w.arrived) {
			return place{l, l.waiters.InsertAfter(w, e)}
		}
	}
	return place{l, l.waiters.PushFront(w)}
}

func (q *Queue) vacateLocked(places []place) {
	for _, p := range places {
		l := p.line
		l.waiters.Remove(p.element)
		if l.waiters.Len() > 0 {
			continue
		}
		delete(q.lines, l.id)
		if l.timer != nil {
			l.timer.Stop()
		}
	}
}

func (l *line) isFlowing(now time.Time) bool { return now.Sub(l.servedAt) < flowingFor }

func (l *line) served() {
	l.window = min(l.window+growth, maxWindow)
	l.servedAt = time.Now()
	l.notBefore = time.Time{}
}

func (l *line) missed(askedAt time.Time) {
	l.window = 1
	l.servedAt = time.Time{}
	l.notBefore = askedAt.Add(probeEvery)
}

// dispatchLocked hands out the turns that are due in these lines. Those that
// are flowing choose first, and the others by how long they have gone unasked.
func (q *Queue) dispatchLocked(places []place) {
	now := time.Now()
	places = slices.Clone(places)
	slices.SortStableFunc(places, func(a, b place) int {
		switch flowing := a.line.isFlowing(now); {
		case flowing == b.line.isFlowing(now):
			return a.line.askedAt.Compare(b.line.askedAt)
		case flowing:
			return -1
		default:
			return 1
		}
	})
	for _, p := range places {
		p.line.dispatch(now)
	}
}

// dispatch hands out one turn if it is due, and otherwise sees to being called again.
func (l *line) dispatch(now time.Time) {
	if l.asking >= l.window || l.waiters.Len() <= l.asking {
		return
	}
	if due := later(l.notBefore, l.askedAt.Add(turnSpacing)); now.Before(due) {
		l.wake(due)
		return
	}
	w := l.next(now)
	if w == nil {
		l.wake(now.Add(probeEvery))
		return
	}
	l.asking++
	l.askedAt = now
	l.heldSince = time.Time{}
	w.asking = l
	w.askedAt = now
	w.turns <- l.id
	l.dispatch(now)
}

// next returns the oldest waiter who can use a turn, or nil if the line should hold it.
func (l *line) next(now time.Time) *Waiter {
	if l.heldSince.IsZero() {
		l.heldSince = now
	}
	mayHold := now.Sub(l.heldSince) < maxHold
	passed := 0
	for e := l.waiters.Front(); e != nil && passed < maxPassed; e = e.Next() {
		w := e.Value.(*Waiter)
		if mayHold && l.holdsFor(w, now) {
			return nil
		}
		if w.asking == nil && !w.prefersAnotherTo(l, now) {
			return w
		}
		passed++
	}
	return nil
}

// holdsFor reports whether the line should wait to see what becomes of w at another cluster.
func (l *line) holdsFor(w *Waiter, now time.Time) bool {
	switch {
	case w.asking == nil: // a probe would only delay one who is about to be served
		return !l.isFlowing(now) && w.standsInFlowingLine(now)
	case w.asking == l, now.Sub(w.askedAt) >= overdueAfter:
		return false
	default: // two clusters that both hand out servers do not wait for each other
		return !l.isFlowing(now) || !w.asking.isFlowing(now)
	}
}

func (l *line) wake(at time.Time) {
	if !l.wakeAt.IsZero() && !at.Before(l.wakeAt) {
		return
	}
	l.wakeAt = at
	if l.timer != nil {
		l.timer.Reset(time.Until(at))
		return
	}
	l.timer = time.AfterFunc(time.Until(at), func() {
		l.queue.mu.Lock()
		defer l.queue.mu.Unlock()
		l.wakeAt = time.Time{}
		l.dispatch(time.Now())
	})
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
