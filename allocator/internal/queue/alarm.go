package queue

import "time"

// alarm runs a task under the queue's lock, at the earliest time that it has been set for.
type alarm struct {
	queue *Queue
	task  func(now time.Time)
	timer *time.Timer
	at    time.Time // zero unless it is set
}

func (a *alarm) set(at time.Time) {
	if !a.at.IsZero() && !at.Before(a.at) {
		return
	}
	a.at = at
	if a.timer != nil {
		a.timer.Reset(time.Until(at))
		return
	}
	a.timer = time.AfterFunc(time.Until(at), func() {
		a.queue.mu.Lock()
		defer a.queue.mu.Unlock()
		if !a.at.IsZero() {
			a.at = time.Time{}
			a.task(time.Now())
		}
	})
}

func (a *alarm) stop() {
	a.at = time.Time{}
	if a.timer != nil {
		a.timer.Stop()
	}
}
