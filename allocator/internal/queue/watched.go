package queue

import (
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
)

const (
	// parkedProbeEvery is a safeguard against a change that the cluster does not announce.
	parkedProbeEvery = 30 * time.Second
	// settleAfter is how long after an opening a miss may be that of a replica which has yet to see it.
	settleAfter = time.Second
	minRetry    = 20 * time.Millisecond
	// anyFleet stands for selectors that do not all name one fleet.
	anyFleet = ""
	// maxOpenings bounds the fleets whose last opening is remembered.
	maxOpenings = 1024
)

// watched is an area whose cluster announces when there may be room. Its lines
// park when it is full, in place of probing. The queue's lock guards it.
type watched struct {
	// openedAt is when each fleet last announced room. since stands in for a fleet that has no entry.
	openedAt map[string]moment
	since    moment
	// listening has the lines whose last turn found the cluster full, by fleet.
	listening map[string]map[*line]bool
}

// SetWatched says whether the area's cluster will call Opened from now on. Either way its lines ask again.
func (q *Queue) SetWatched(area backend.Area, isWatched bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	old := q.watched[area]
	delete(q.watched, area)
	if isWatched {
		q.watched[area] = &watched{since: q.now(), openedAt: map[string]moment{}, listening: map[string]map[*line]bool{}}
	}
	if old != nil {
		for fleet := range old.listening {
			q.dispatchAll(old.wake(fleet))
		}
	}
}

// Opened has the lines that these fleets could serve ask at once.
func (q *Queue) Opened(area backend.Area, fleets []string) {
	if len(fleets) == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	w := q.watched[area]
	if w == nil {
		return
	}
	now := q.now()
	if len(w.openedAt) > maxOpenings {
		clear(w.openedAt)
		w.since = now
	}
	for _, fleet := range append(fleets, anyFleet) {
		w.openedAt[fleet] = now
		q.dispatchAll(w.wake(fleet))
	}
}

// wake returns the lines that listened for the fleet, which are now due.
func (w *watched) wake(fleet string) (lines []*line) {
	for l := range w.listening[fleet] {
		l.notBefore = 0
		lines = append(lines, l)
	}
	delete(w.listening, fleet)
	return lines
}

// listen has a line woken by the fleet's next opening. Its turn, which began at askedAt, has found the cluster full.
func (w *watched) listen(l *line, fleet string, askedAt moment) {
	if w.listening[fleet] == nil {
		w.listening[fleet] = map[*line]bool{}
	}
	w.listening[fleet][l] = true
	quiet := askedAt - max(w.openedAt[fleet], w.since)
	l.notBefore = askedAt + max(quiet, minRetry) // so the retries after an opening come at pauses that double
	if quiet >= settleAfter {
		l.notBefore = askedAt + parkedProbeEvery
	}
}

func (w *watched) forget(l *line, fleet string) {
	delete(w.listening[fleet], l)
	if len(w.listening[fleet]) == 0 {
		delete(w.listening, fleet)
	}
}
