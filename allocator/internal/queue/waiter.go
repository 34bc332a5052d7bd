package queue

import (
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
)

// Waiter is one call in the queue. It has one turn at a time, so it takes one
// server. Its methods are for that call's goroutine.
type Waiter struct {
	queue  *Queue
	call   Call
	number uint64 // breaks a tie in arrival
	turns  chan backend.Demand

	// The queue's lock guards the rest. Only the waiter changes lines.
	lines []*line // the best cluster first
	turn  turn
}

// turn is zero while the waiter has none.
type turn struct {
	line  *line
	began moment
	// overdue is set once it has lasted so long that the line goes on without it.
	overdue bool
	alarm   alarm
}

// Ending is how a turn that got no server ended.
type Ending uint8

// The endings.
const (
	// Full means that the cluster said "no server".
	Full Ending = iota + 1
	// Failed means that the request failed, which may be its own fault.
	Failed
	// Unreachable means that the cluster could not be asked, by this waiter or any other.
	Unreachable
)

// Turns delivers the demand for which the waiter may ask now. End, StepOut or Leave must follow.
func (w *Waiter) Turns() <-chan backend.Demand { return w.turns }

// StandIn sets the waiter's lines, the best cluster first. In each it stands by its time of arrival.
func (w *Waiter) StandIn(demands []backend.Demand) {
	if slices.EqualFunc(w.lines, demands, func(l *line, d backend.Demand) bool { return l.demand == d }) {
		return
	}
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	old := w.lines
	w.lines = make([]*line, len(demands))
	for i, demand := range demands {
		w.lines[i] = q.enterLocked(demand, w)
	}
	old = slices.DeleteFunc(old, func(l *line) bool { return slices.Contains(w.lines, l) })
	for _, l := range old {
		q.leaveLocked(l, w)
	}
	q.dispatchAll(old, w.lines)
}

// NoteFull is for a waiter who heard "no server" for that demand before it joined. A line that has had no turn yet goes by that.
func (w *Waiter) NoteFull(demand backend.Demand) {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	if l := w.queue.lines[demand]; l != nil && l.askedAt == 0 {
		l.last = Full
	}
}

// Expect says how long the present turn should take at most. Past that, the other waiters go on without it.
func (w *Waiter) Expect(patience time.Duration) {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	w.turn.alarm.set(q, w.turn.began+patience, func(now moment) { w.checkOverdue(now, patience) })
}

func (w *Waiter) checkOverdue(now moment, patience time.Duration) {
	asked := w.turn.line
	if asked.isFlowing(now) && asked.servedAt > w.turn.began { // the cluster is slow, and not the request
		w.turn.alarm.set(w.queue, now+patience, func(now moment) { w.checkOverdue(now, patience) })
		return
	}
	w.turn.overdue = true
	asked.asking--
	asked.pauseWaiter(w, now)
	w.queue.dispatchAll(w.lines, []*line{asked})
}

// End ends a turn that got no server. The waiter keeps its places.
func (w *Waiter) End(how Ending) {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	asked := w.turn.line
	asked.last = how
	switch how {
	case Full:
		delete(asked.troubled, w)
		asked.narrow(w.turn.began)
		if area := q.watched[asked.demand.Area]; area != nil && len(asked.waiters) > 0 {
			area.listen(asked, w.call.OnlyFleet, w.turn.began)
		}
	case Failed:
		asked.pauseWaiter(w, q.now())
	case Unreachable:
		asked.narrow(w.turn.began)
	}
	q.dispatchAll(w.endTurnLocked(), w.lines)
}

// StepOut ends a turn that the waiter has too little time left to use, and gives up its places.
func (w *Waiter) StepOut() {
	w.queue.mu.Lock()
	defer w.queue.mu.Unlock()
	w.stepOutLocked()
}

// Leave takes the waiter out of the queue. served is whether its turn got a server from the cluster.
func (w *Waiter) Leave(served bool) {
	q := w.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if served && w.turn.line != nil {
		w.turn.line.widen(q.now())
	}
	q.cost -= w.call.Cost
	delete(q.waiters, w)
	q.waiting.Add(-1)
	w.stepOutLocked()
}

func (w *Waiter) stepOutLocked() {
	left := w.lines
	w.lines = nil
	for _, l := range left {
		w.queue.leaveLocked(l, w)
	}
	w.queue.dispatchAll(w.endTurnLocked(), left)
}

// endTurnLocked returns the line of the turn, if there was one.
func (w *Waiter) endTurnLocked() []*line {
	w.turn.alarm.stop()
	ended := w.turn
	w.turn = turn{}
	if ended.line == nil {
		return nil
	}
	if !ended.overdue {
		ended.line.asking--
	}
	return []*line{ended.line}
}

// prefersAnotherTo reports whether the waiter stands in a better line than l that is handing out
// servers, and in which its own turns do not fail. With a nil l, any of its lines counts.
func (w *Waiter) prefersAnotherTo(l *line, now moment) bool {
	for _, better := range w.lines {
		if better == l {
			return false
		}
		if _, troubled := better.troubled[w]; !troubled && better.isFlowing(now) {
			return true
		}
	}
	return false
}
