package idempotency

import "time"

// Limits are what a caller asks of its call.
type Limits struct {
	Deadline   time.Time
	AtMostOnce bool
}

// merge suits two callers of one key: the more patient and the more careful.
func (l Limits) merge(other Limits) Limits {
	if other.Deadline.After(l.Deadline) {
		l.Deadline = other.Deadline
	}
	l.AtMostOnce = l.AtMostOnce || other.AtMostOnce
	return l
}
