package routes

import (
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/recent"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

// Stats counts a route's attempts, for the status. Routing does not depend on it.
type Stats struct {
	mu        sync.Mutex
	counts    Counts
	allocated recent.Counter
	supply    supply
}

// Counts is what Stats has counted.
type Counts struct {
	Attempts, Allocated uint64
	// History is Allocated in each recent step.
	History []uint64
	// Latency is a moving average over the attempts that allocated.
	Latency     time.Duration
	LastError   error
	LastErrorAt time.Time
	Supply      Supply
}

// Observe counts an attempt.
func (s *Stats) Observe(req *labels.Request, answer Answer, began time.Time, took time.Duration) {
	now := began.Add(took)
	s.mu.Lock()
	defer s.mu.Unlock()
	c := &s.counts
	c.Attempts++
	switch answer.Outcome {
	case outcome.Allocated, outcome.Recovered:
		c.Allocated++
		s.allocated.Add(now)
		s.supply.served(req, now)
		if c.Latency == 0 {
			c.Latency = took
		}
		c.Latency += (took - c.Latency) / 16
	case outcome.NoCapacity:
		s.supply.missed(req, now)
	case outcome.Invalid: // no fault of the cluster's
	default:
		c.LastError = answer.Err
		c.LastErrorAt = now
	}
}

// Counts returns the counts so far.
func (s *Stats) Counts() Counts {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := s.counts
	counts.History = s.allocated.History(now)
	counts.Supply = s.supply.summary(now)
	return counts
}
