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
	budget     *retryBudget
	passesLeft int
	closed     <-chan struct{}
	delays     backoff.BackOff
}

func (r *Router) newRetries() retries {
	r.budget.earn()
	return retries{budget: &r.budget, passesLeft: r.config.passes - 1, closed: r.closed}
}

// wait pauses before another pass, or reports that there is to be none.
func (r *retries) wait(ctx context.Context, remaining time.Duration) bool {
	if r.delays == nil {
		r.delays = backoff.NewExponentialBackOff(backoff.WithInitialInterval(100*time.Millisecond), backoff.WithMaxInterval(2*time.Second),
			backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0.25), backoff.WithMaxElapsedTime(0))
	}
	delay := r.delays.NextBackOff()
	if r.passesLeft == 0 || delay >= remaining || !r.budget.spend() {
		return false
	}
	r.passesLeft--
	select {
	case <-time.After(delay):
		return true
	case <-ctx.Done():
	case <-r.closed:
	}
	return false
}
