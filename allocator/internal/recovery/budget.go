package recovery

import (
	"context"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
)

const (
	// Agones scans every server of a namespace for each selector that misses,
	// which takes about 10 ms with 5,000 servers. So searches are paced by selectors.
	selectorsPerSecond = 20
	selectorBurst      = 20
	// maxLookups bounds the looks in flight, should the cluster hang.
	maxLookups = 32
)

// budget bounds the load that the searches put on one cluster. Each has its
// own, so that one cluster's trouble holds up no other's searches.
type budget struct {
	selectors *rate.Limiter
	lookups   *semaphore.Weighted
}

func newBudget() *budget {
	return &budget{selectors: rate.NewLimiter(selectorsPerSecond, selectorBurst), lookups: semaphore.NewWeighted(maxLookups)}
}

// acquire waits for a turn to look with that many selectors. If it reports true, release must follow.
func (b *budget) acquire(ctx context.Context, selectors int) bool {
	// The pace comes last, or looks would pile up behind a hang and then go all at once.
	if b.lookups.Acquire(ctx, 1) != nil {
		return false
	}
	if b.selectors.WaitN(ctx, selectors) != nil {
		b.release()
		return false
	}
	return true
}

func (b *budget) release() { b.lookups.Release(1) }
