package queue

import "time"

// moment is a time on the queue's own clock, on which 0 is long ago. There can be
// a line for each waiter and cluster, and this is a third the size of a time.Time.
type moment = time.Duration

func (q *Queue) now() moment { return time.Since(q.began) + time.Hour }

// alarm runs a task under the queue's lock, at the earliest time that it has been set for.
type alarm struct {
	timer *time.Timer // nil unless it is set
	at    moment
}

func (a *alarm) set(q *Queue, at moment, task func(now moment)) {
	if a.timer != nil && a.at <= at {
		return
	}
	a.stop()
	a.at = at
	var timer *time.Timer
	timer = time.AfterFunc(at-q.now(), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if a.timer == timer {
			a.timer = nil
			task(q.now())
		}
	})
	a.timer = timer
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}
