package health

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/allocrouter/allocrouter/internal/outcome"
)

// fullRule needs more than one answer, because under a burst Agones can say "no server" falsely.
var fullRule = rule{strikes: 3, firstPause: time.Second, maxPause: time.Second}

const (
	// fullMemory is how long a "no server" counts.
	fullMemory = 5 * time.Second
	// maxFleets bounds what is remembered of one cluster, since callers choose the selectors.
	maxFleets = 1024
)

// Cluster is the health of one policy's cluster, as far as it does not depend on the endpoint.
type Cluster struct {
	steering atomic.Pointer[steering]

	mu sync.Mutex
	// fleets has a breaker for each request fingerprint that lately got "no server".
	fleets     *simplelru.LRU[uint64, *fleet]
	lastFullAt time.Time
	fullRun    int // "no server" answers in a row, to any request
}

type fleet struct {
	breaker
	lastFullAt time.Time
}

// Full reports whether the cluster's last few answers were all "no server".
func (c *Cluster) Full() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fullRun >= fullRule.strikes && time.Since(c.lastFullAt) <= fullMemory
}

// admit reports whether req should ask the cluster in its turn, full or not.
func (c *Cluster) admit(req Request, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.fleetLocked(req, now)
	return f == nil || f.admit(fullRule, now)
}

func (c *Cluster) wasFull(req Request, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fleetLocked(req, now) != nil
}

// fleetLocked returns nil unless req has lately got "no server".
func (c *Cluster) fleetLocked(req Request, now time.Time) *fleet {
	if now.Sub(c.lastFullAt) > fullMemory { // spares the fingerprint in the usual case
		return nil
	}
	f, ok := c.fleets.Get(req.Fingerprint())
	if !ok || now.Sub(f.lastFullAt) > fullMemory {
		return nil
	}
	return f
}

func (c *Cluster) observe(o Observation, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch o.Outcome {
	case outcome.Allocated, outcome.Recovered:
		c.fullRun = 0
		if c.fleetLocked(o.Request, now) != nil {
			c.fleets.Remove(o.Request.Fingerprint())
		}
	case outcome.NoCapacity:
		c.observeFullLocked(o.Request, now)
	}
}

func (c *Cluster) observeFullLocked(req Request, now time.Time) {
	if c.fleets == nil {
		c.fleets, _ = simplelru.NewLRU[uint64, *fleet](maxFleets, nil) // fails only for a size below 1
	}
	f := c.fleetLocked(req, now)
	if f == nil {
		f = &fleet{}
		c.fleets.Add(req.Fingerprint(), f)
	}
	f.strike(fullRule, now)
	f.lastFullAt = now
	c.lastFullAt = now
	c.fullRun++
}
