package queue

import (
	"cmp"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
)

const (
	// probeEvery paces a line that gets no servers.
	probeEvery = 250 * time.Millisecond
	// Each success lets growth more ask at once. So the number triples with
	// each round of answers, and a thousand new servers are handed out in eight.
	growth = 2
	// maxWindow fits on one connection. More would spill to other replicas, which then contend.
	maxWindow = 400
	// turnSpacing lets turns reach the cluster in their order, which decides who gets the last servers.
	turnSpacing = 200 * time.Microsecond
	// flowingFor is how long after a success a line counts as handing out servers.
	flowingFor = 2 * time.Second
	// maxHold is how long a line holds its turn for an older waiter who is asking another cluster.
	maxHold = 2 * time.Second
	// maxPassed bounds the search for a waiter who wants the turn.
	maxPassed = 2048
	// maxFailurePause bounds the pause of a waiter whose turns fail, which doubles from probeEvery.
	maxFailurePause = 8 * time.Second
)

// line is the waiters with one demand. The queue's lock guards it.
type line struct {
	demand  backend.Demand
	pacer   *pacer
	waiters []*Waiter // oldest first
	// troubled has those whose last turn here failed, or whose present one is overdue.
	troubled map[*Waiter]trouble

	// window is how many waiters may ask at once, and asking how many do.
	window, asking int
	// servedAt is when a turn last got a server, and askedAt when the latest turn began.
	servedAt, askedAt moment
	// notBefore is the earliest time for the next turn.
	notBefore moment
	// heldSince is when a turn that nobody has taken yet came due, or 0.
	heldSince moment
	// last is how the latest turn ended, or 0 if it got a server.
	last Ending
	// queuedIn is the class in which the line waits for its pacer, or 0.
	queuedIn int
	alarm    alarm
}

type trouble struct {
	pause time.Duration
	until moment
}

func byArrival(a, b *Waiter) int {
	return cmp.Or(a.call.Arrived.Compare(b.call.Arrived), cmp.Compare(a.number, b.number))
}

func (q *Queue) enterLocked(demand backend.Demand, w *Waiter) *line {
	l := q.lines[demand]
	if l == nil {
		l = q.newLineLocked(demand)
	}
	if at, present := slices.BinarySearchFunc(l.waiters, w, byArrival); !present {
		l.waiters = slices.Insert(l.waiters, at, w)
		q.shareLocked(l)
	}
	return l
}

func (q *Queue) newLineLocked(demand backend.Demand) *line {
	if q.pacers[demand.Cluster] == nil {
		q.pacers[demand.Cluster] = newPacer(q)
	}
	l := &line{demand: demand, pacer: q.pacers[demand.Cluster], window: 1}
	l.pacer.lines++
	q.lines[demand] = l
	return l
}

func (q *Queue) leaveLocked(l *line, w *Waiter) {
	at, present := slices.BinarySearchFunc(l.waiters, w, byArrival)
	if !present {
		return
	}
	l.waiters = slices.Delete(l.waiters, at, at+1)
	delete(l.troubled, w)
	if len(l.waiters) > 0 {
		return
	}
	l.alarm.stop()
	delete(q.lines, l.demand)
	delete(q.shared, l)
	if area := q.watched[l.demand.Area]; area != nil {
		area.forget(l, w.call.OnlyFleet)
	}
	l.pacer.lines--
	if l.pacer.lines == 0 {
		l.pacer.alarm.stop()
		delete(q.pacers, l.demand.Cluster)
	}
}

// isFlowing reports whether the line is handing out servers.
func (l *line) isFlowing(now moment) bool { return now-l.servedAt < flowingFor }

// holds is [Queue.Holds] for this router's line.
func (l *line) holds(now moment, full bool) bool {
	able := len(l.waiters) - len(l.troubled)
	if l.isFlowing(now) {
		return able > l.asking
	}
	// Nobody asks this of a cluster that is ejected. So one that was unreachable is back, and its waiters go first.
	return (full || l.last == Full || l.last == Unreachable) && able > 0
}

func (l *line) wakeAt(at moment) { l.alarm.set(l.pacer.queue, at, l.dispatch) }

// widen lets more waiters ask at once, after a turn that got a server.
func (l *line) widen(now moment) {
	l.last = 0
	l.window = min(l.window+growth, maxWindow)
	l.servedAt = now
	l.notBefore = 0
	l.pacer.credit = min(l.pacer.credit+growth, maxWindow)
}

// narrow leaves the asking to one waiter, after a turn that found the cluster full or could not ask it.
func (l *line) narrow(askedAt moment) {
	l.window = 1
	l.servedAt = 0
	l.notBefore = askedAt + probeEvery
	l.pacer.credit = 0
}

// pauseWaiter keeps the turns from a waiter whose own turn has failed, for twice as long each time.
func (l *line) pauseWaiter(w *Waiter, now moment) {
	if !slices.Contains(w.lines, l) {
		return
	}
	if l.troubled == nil {
		l.troubled = map[*Waiter]trouble{}
	}
	pause := min(max(2*l.troubled[w].pause, probeEvery), maxFailurePause)
	l.troubled[w] = trouble{pause: pause, until: now + pause}
}

// dispatchAll hands out the turns that are due in these lines. Those that are
// flowing choose first, and the others by how long they have gone unasked.
func (q *Queue) dispatchAll(lines ...[]*line) {
	now := q.now()
	var ready []*line
	for _, l := range slices.Concat(lines...) {
		if l.isReady(now) {
			ready = append(ready, l)
		}
	}
	slices.SortStableFunc(ready, func(a, b *line) int {
		switch flowing := a.isFlowing(now); {
		case flowing == b.isFlowing(now):
			return cmp.Compare(a.askedAt, b.askedAt)
		case flowing:
			return -1
		default:
			return 1
		}
	})
	for _, l := range ready {
		l.dispatch(now)
	}
}

// dispatch hands out a turn if one is due. Otherwise an alarm, the pacer or the end of a turn calls it again.
func (l *line) dispatch(now moment) {
	switch {
	case !l.isReady(now):
	case l.isFlowing(now):
		l.giveTurn(now)
	default:
		l.pacer.request(l, now)
	}
}

// isReady reports whether a turn is due. If one will be, it sets the alarm.
func (l *line) isReady(now moment) bool {
	if l.asking >= l.window || len(l.waiters) <= l.asking {
		return false
	}
	if due := max(l.askedAt+turnSpacing, l.notBefore); now < due {
		l.wakeAt(due)
		return false
	}
	return true
}

// giveTurn reports whether a waiter took the turn.
func (l *line) giveTurn(now moment) bool {
	w := l.next(now)
	if w == nil || l.mustYield(w) {
		l.wakeAt(now + probeEvery)
		return false
	}
	l.asking++
	l.askedAt = now
	l.heldSince = 0
	w.turn = turn{line: l, began: now}
	w.turns <- l.demand
	l.isReady(now) // for the next turn's alarm
	return true
}

// next returns the oldest waiter who can use a turn, or nil if the line should hold it.
func (l *line) next(now moment) *Waiter {
	if l.heldSince == 0 {
		l.heldSince = now
	}
	mayHold := now-l.heldSince < maxHold
	for _, w := range l.waiters[:min(len(l.waiters), maxPassed+len(l.troubled))] {
		switch {
		case now < l.troubled[w].until:
		case mayHold && l.holdsFor(w, now):
			return nil
		case w.turn.line == nil && !w.prefersAnotherTo(l, now):
			return w
		}
	}
	return nil
}

// holdsFor reports whether the line should keep its turn until w has heard from another cluster.
func (l *line) holdsFor(w *Waiter, now moment) bool {
	switch asked := w.turn.line; {
	case asked == nil: // a probe would only delay one who is about to be served
		return !l.isFlowing(now) && w.prefersAnotherTo(nil, now)
	case asked == l, w.turn.overdue:
		return false
	default: // two clusters that both hand out servers do not wait for each other
		return !l.isFlowing(now) || !asked.isFlowing(now)
	}
}
