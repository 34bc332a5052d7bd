package allocator

import "time"

// terms are what those who wait for a call ask of it.
type terms struct {
	deadline   time.Time
	atMostOnce bool
}

// with suits two callers of one key: the more patient and the more careful.
func (t terms) with(other terms) terms {
	if other.deadline.After(t.deadline) {
		t.deadline = other.deadline
	}
	t.atMostOnce = t.atMostOnce || other.atMostOnce
	return t
}

func (c *call) terms() terms {
	if c.flight != nil {
		return *c.flight.terms.Load()
	}
	return terms{deadline: c.deadline, atMostOnce: c.options.AtMostOnce}
}

func (c *call) remaining(now time.Time) time.Duration {
	return earliest(c.terms().deadline, c.limit).Sub(now)
}
