package health

import (
	"fmt"
	"time"

	"github.com/allocrouter/allocrouter/internal/outcome"
)

const (
	// stallAfter is the shortest silence that counts. An endpoint whose answers have been slow gets longer.
	stallAfter = 2 * time.Second
	stallTick  = 100 * time.Millisecond
)

// stall notices an endpoint that passes its health checks and answers nothing,
// without waiting for its calls to end. It counts the time during which calls
// wait, so impatient callers add up. It counts in ticks, so a pause of this
// process adds only one.
type stall struct {
	waiting int
	// newestBegan is when the latest call did.
	newestBegan time.Time
	// Both of these count from the last answer.
	abandoned  int
	unanswered time.Duration
	ticking    bool
}

func (e *Endpoint) beginWaitLocked(began time.Time) {
	e.stall.waiting++
	e.stall.newestBegan = began
	if !e.stall.ticking {
		e.stall.ticking = true
		time.AfterFunc(stallTick, e.tick)
	}
}

func (e *Endpoint) endWaitLocked(o Observation) {
	e.stall.waiting--
	switch {
	case o.wasAnswered(), e.Down():
		e.stall.abandoned = 0
		e.stall.unanswered = 0
	case o.FailedBefore:
	case o.Hung, o.Outcome == outcome.Unknown:
		e.stall.abandoned++
	}
}

func (e *Endpoint) tick() {
	if cause := e.countTick(); cause != nil {
		e.changed(cause)
	}
}

// countTick returns the cause if the endpoint has just stalled.
func (e *Endpoint) countTick() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := &e.stall
	s.ticking = s.waiting > 0
	if !s.ticking {
		return nil
	}
	time.AfterFunc(stallTick, e.tick)
	if !s.newestBegan.After(e.answeredSince) { // those that wait were overtaken, as when one replica hangs
		return nil
	}

	limit := max(stallAfter, 2*e.latency.peak())
	calls := s.waiting + s.abandoned
	s.unanswered += stallTick
	if calls < 2 { // one call alone may be unlucky
		s.unanswered = min(s.unanswered, limit/2)
	}
	if s.unanswered < limit || e.failures.open || e.Down() {
		return nil
	}
	e.failures.trip(failureRule, time.Now())
	return fmt.Errorf("none of its last %d calls has been answered, in %v", calls, s.unanswered)
}
