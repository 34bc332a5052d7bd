package idempotency

import "time"

// Limits are what a caller asks of its call.
type Limits struct {
	Deadline   time.Time
	AtMostOnce bool
	// WaitUntil is how long to wait for capacity. It is zero for a call that does not.
	WaitUntil time.Time
}

// merge suits two callers of one key: the more patient and the more careful.
func (l Limits) merge(other Limits) Limits {
	if other.Deadline.After(l.Deadline) {
		l.Deadline = other.Deadline
	}
	if other.WaitUntil.After(l.WaitUntil) {
		l.WaitUntil = other.WaitUntil
	}
	l.AtMostOnce = l.AtMostOnce || other.AtMostOnce
	return l
}
