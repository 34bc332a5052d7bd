package health

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/recent"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

// Cluster is what the Router remembers of one policy's cluster, as far as it does not depend on the endpoint.
type Cluster struct {
	steering atomic.Pointer[steering]

	mu        sync.Mutex
	counts    Counts
	allocated recent.Counter
	supply    supply
}

// Counts describes a cluster's attempts, for the status.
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

// Record takes in the end of an attempt, sent or not.
func (c *Cluster) Record(req Request, result outcome.Outcome, err error, took time.Duration) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := &c.counts
	counts.Attempts++
	switch result {
	case outcome.Allocated, outcome.Recovered:
		counts.Allocated++
		c.allocated.Add(now)
		c.supply.served(req, now)
		if counts.Latency == 0 {
			counts.Latency = took
		}
		counts.Latency += (took - counts.Latency) / 16
	case outcome.NoCapacity:
		c.supply.missed(req, now)
	case outcome.Invalid: // no fault of the cluster's
	default:
		counts.LastError = err
		counts.LastErrorAt = now
	}
}

// Counts returns the counts so far.
func (c *Cluster) Counts() Counts {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.counts
	counts.History = c.allocated.History(now)
	counts.Supply = c.supply.summary(now)
	return counts
}

// IsFull reports whether the cluster's last answer to such a request was "no server", and is recent.
func (c *Cluster) IsFull(req Request) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.supply.lacking(req, time.Now()) != nil
}

// admit reports whether req should ask the cluster in its turn, full or not.
func (c *Cluster) admit(req Request, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	lacking := c.supply.lacking(req, now)
	return lacking == nil || lacking.admit(fullRule, now)
}
