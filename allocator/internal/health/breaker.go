package health

import "time"

// rule says when a breaker opens, and how often it then lets a trial through.
type rule struct {
	// strikes is how many bad answers in a row open it.
	strikes int
	// The pause between trials doubles from firstPause up to maxPause, which
	// bounds how long traffic takes to return.
	firstPause, maxPause time.Duration
}

// breaker is closed while answers are good. While it is open calls go elsewhere
// first, but for one trial after each pause: no health check can tell whether
// allocations work again. Its owner locks it.
type breaker struct {
	strikes int
	open    bool
	pause   time.Duration
	trialAt time.Time
}

// admit reports whether a call may go ahead, as it may if it is the trial.
func (b *breaker) admit(r rule, now time.Time) bool {
	if !b.open {
		return true
	}
	if now.Before(b.trialAt) {
		return false
	}
	b.pause = min(2*b.pause, r.maxPause)
	b.trialAt = now.Add(b.pause)
	return true
}

// strike counts a bad answer, and reports whether that opened the breaker.
func (b *breaker) strike(r rule, now time.Time) (opened bool) {
	b.strikes++
	return (b.open || b.strikes >= r.strikes) && b.trip(r, now)
}

// trip opens the breaker at once, and reports whether it was closed.
func (b *breaker) trip(r rule, now time.Time) (opened bool) {
	if b.open {
		// This answer says as much as a trial would.
		if next := now.Add(r.firstPause); next.After(b.trialAt) {
			b.trialAt = next
		}
		return false
	}
	b.open = true
	b.pause = r.firstPause
	b.trialAt = now.Add(b.pause)
	return true
}

// reset counts a good answer, and reports whether that closed the breaker.
func (b *breaker) reset() (closed bool) {
	closed = b.open
	*b = breaker{}
	return closed
}
