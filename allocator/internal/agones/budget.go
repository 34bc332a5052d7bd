package agones

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

const (
	// Agones scans every server of a namespace for each selector that misses,
	// which takes about 10 ms with 5,000 servers. So lookups are paced by selectors.
	selectorsPerSecond = 20
	selectorBurst      = 20
	// maxLookups bounds the searches' lookups in flight, should the cluster hang.
	maxLookups = 32
	// overloadedAt is the average answer of an allocator that no longer keeps up with its batches.
	overloadedAt = 2 * defaultBatch
)

// budget bounds the lookups that no caller has asked for. Each cluster has its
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
	// The pace comes last, or lookups would pile up behind a hang and then go all at once.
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

// CanAffordKeyLookup reports whether an attempt may look for its key as a mere
// precaution. It may while the endpoint keeps up, and otherwise within the budget.
func (s Site) CanAffordKeyLookup(endpoint *routes.Endpoint, tag Tag) bool {
	took, _ := AnswerTime(endpoint)
	return took.Mean < overloadedAt || s.cluster.budget.selectors.AllowN(time.Now(), len(tag.keySelectors()))
}
