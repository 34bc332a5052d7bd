package queue

import (
	"container/list"
	"slices"
	"time"
)

// Waiter is one call in the queue. It has one turn at a time, so it takes one server.
type Waiter struct {
	queue   *Queue
	arrived time.Time
	fleet   Fleet
	cost    int
	turns   chan LineID

	// The queue's lock guards the rest.
	places  []place // the best cluster first
	asking  *line   // nil unless it has a turn
	askedAt time.Time
}

type place struct {
	line    *line
	element *list.Element
}

// Turns delivers the line in which the waiter may ask now. Miss, StepOut or Leave must follow.
func (w *Waiter) Turns() <-chan LineID { return w.turns }

// StandIn sets the waiter's lines, the best cluster first. In each it stands by its time of arrival.
func (w *Waiter) StandIn(ids []LineID) {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	old := w.places
	w.places = make([]place, len(ids))
	for i, id := range ids {
		kept := slices.IndexFunc(old, func(p place) bool { return p.line.id == id })
		if kept < 0 {
			w.places[i] = q.lineLocked(id).insert(w)
			continue
		}
		w.places[i] = old[kept]
		old = slices.Delete(old, kept, kept+1)
	}
	q.vacateLocked(old)
	q.dispatchLocked(append(old, w.places...))
}

// Miss ends a turn that found no server. The waiter keeps its places.
func (w *Waiter) Miss() {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	asked := w.asking
	asked.missed(w.askedAt)
	w.endTurnLocked()
	q.dispatchLocked(append(slices.Clone(w.places), place{line: asked}))
}

// StepOut ends a turn that the waiter has too little time left to use, and gives up its places.
func (w *Waiter) StepOut() {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	affected := append(slices.Clip(w.places), place{line: w.asking})
	q.vacateLocked(w.places)
	w.places = nil
	w.endTurnLocked()
	q.dispatchLocked(affected)
}

// Leave takes the waiter out of the queue. served is whether its turn got a server from the cluster.
func (w *Waiter) Leave(served bool) {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	affected := w.places
	q.vacateLocked(w.places)
	if asked := w.asking; asked != nil {
		if served {
			asked.served()
		}
		w.endTurnLocked()
		affected = append(affected, place{line: asked})
	}
	q.cost -= w.cost
	delete(q.waiters, w)
	q.waiting.Add(-1)
	q.dispatchLocked(affected)
}

func (w *Waiter) endTurnLocked() {
	w.asking.asking--
	w.asking = nil
}

// prefersAnotherTo reports whether a cluster that the waiter likes better than that of l is handing out servers.
func (w *Waiter) prefersAnotherTo(l *line, now time.Time) bool {
	for _, p := range w.places {
		if p.line == l {
			return false
		}
		if p.line.isFlowing(now) {
			return true
		}
	}
	return false
}

func (w *Waiter) standsInFlowingLine(now time.Time) bool {
	return slices.ContainsFunc(w.places, func(p place) bool { return p.line.isFlowing(now) })
}
