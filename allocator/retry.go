package allocator

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
)

// Ten calls earn one further pass, and twenty can be saved up. So clusters that
// are all down see a tenth more than one pass a call, not four times as much.
const (
	passCost  = 10
	maxCredit = 20 * passCost
)

// retryBudget counts what has been spent, so that it starts full.
type retryBudget struct{ spent atomic.Int64 }

func (b *retryBudget) earn() {
	if b.spent.Load() > 0 {
		b.spent.Add(-1)
	}
}

func (b *retryBudget) spend() bool {
	if b.spent.Add(passCost) > maxCredit {
		b.spent.Add(-passCost)
		return false
	}
	return true
}

// retries paces the passes of one call.
type retries struct {
	call   *call
	passes int
	delays backoff.BackOff
}

// wait pauses before another pass, or reports that there is to be none.
func (r *retries) wait(ctx context.Context) bool {
	if r.delays == nil {
		r.delays = newBackoff(100*time.Millisecond, 2*time.Second)
	}
	router, delay := r.call.router, r.delays.NextBackOff()
	r.passes++
	if r.passes >= router.config.passes || delay >= r.call.remaining(time.Now()) || !router.budget.spend() {
		return false
	}
	select {
	case <-time.After(delay):
		return true
	case <-ctx.Done():
	case <-router.lifetime.Done():
	}
	return false
}

func newBackoff(first, most time.Duration) backoff.BackOff {
	return backoff.NewExponentialBackOff(backoff.WithInitialInterval(first), backoff.WithMaxInterval(most),
		backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0.25), backoff.WithMaxElapsedTime(0))
}
