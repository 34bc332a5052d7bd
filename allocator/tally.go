package allocator

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// tally is the running record of one policy. It lasts as long as the policy
// names the same cluster and target namespace.
type tally struct {
	attributes metricAttributes
	lookups    *semaphore.Weighted // of orphan searches
	lastFull   atomic.Pointer[time.Time]

	mu          sync.Mutex
	attempts    uint64
	allocated   uint64
	fullRun     int
	latency     time.Duration
	lastError   error
	lastErrorAt time.Time
}

func (t *tally) observe(attempt *Attempt) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.attempts++
	switch attempt.Outcome {
	case OutcomeAllocated, OutcomeRecovered:
		t.allocated++
		t.fullRun = 0
		if t.latency == 0 {
			t.latency = attempt.Duration
		}
		t.latency += (attempt.Duration - t.latency) / 16
	case OutcomeNoCapacity:
		t.fullRun++
		t.lastFull.Store(new(time.Now()))
	case OutcomeInvalid: // the caller's fault
	default:
		t.lastError, t.lastErrorAt = attempt.Err, time.Now()
	}
}

func (t *tally) wasFullWithin(span time.Duration) bool {
	last := t.lastFull.Load()
	return last != nil && time.Since(*last) <= span
}
