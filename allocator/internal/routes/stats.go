package routes

import (
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/internal/outcome"
)

// Stats counts a route's attempts, for the status. Routing does not depend on it.
type Stats struct {
	mu     sync.Mutex
	counts Counts
}

// Counts is what Stats has counted.
type Counts struct {
	Attempts, Allocated uint64
	// Latency is a moving average over the attempts that allocated.
	Latency     time.Duration
	LastError   error
	LastErrorAt time.Time
}

// Observe counts an attempt.
func (s *Stats) Observe(answer Answer, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &s.counts
	c.Attempts++
	switch answer.Outcome {
	case outcome.Allocated, outcome.Recovered:
		c.Allocated++
		if c.Latency == 0 {
			c.Latency = took
		}
		c.Latency += (took - c.Latency) / 16
	case outcome.NoCapacity, outcome.Invalid: // no fault of the cluster's
	default:
		c.LastError = answer.Err
		c.LastErrorAt = time.Now()
	}
}

// Counts returns the counts so far.
func (s *Stats) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}
