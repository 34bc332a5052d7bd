package allocator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/queue"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// maxLines is how many of its clusters a call waits for, the best first.
	maxLines = 64
	// bytesPerWaiter makes large requests count for more, so that the limit on waiters bounds memory.
	bytesPerWaiter = 4 << 10
	// maxKeptAttempts bounds the report of a call that asks for a long time.
	maxKeptAttempts = 32
	// maxFleetName is the longest that a label's value can be.
	maxFleetName = 63
)

func (c *call) mayWait() bool { return !c.limits().WaitUntil.IsZero() }

// shouldWait reports whether the call may go on after that end, and waiting could change it.
func (c *call) shouldWait(ctx context.Context, end result) bool {
	if end.failure == nil || !c.mayWait() || ended(ctx) != nil {
		return false
	}
	switch end.failure.reason {
	case wire.NoCapacity, wire.Unavailable:
		return true
	case wire.OutcomeUnknown:
		invalid := end.failure.lastOutcomes()[OutcomeInvalid]
		return !c.limits().AtMostOnce && !invalid
	default:
		return false
	}
}

func (r *request) lineIn(route *routes.Route) queue.LineID {
	return queue.LineID{Cluster: route.Policy.Cluster(), Fingerprint: r.Fingerprint()}
}

// wait stands in line at each of the call's clusters, and asks whenever it has a turn.
func (c *call) wait(ctx context.Context) result {
	began := time.Now()
	fleet := queue.Fleet{Namespace: c.request.Namespace, Name: fmt.Sprintf("%.*s", maxFleetName, c.request.Fleet())}
	waiter, err := c.router.queue.Join(c.began, fleet, 1+c.request.size/bytesPerWaiter)
	if err != nil {
		detail := fmt.Sprintf("%v (the limit is %d); try again", err, c.router.config.maxWaiters)
		return result{failure: &failure{reason: wire.Overloaded, detail: detail}, report: c.report()}
	}
	c.queued = true
	w := waiting{call: c, waiter: waiter}
	end := w.run(ctx)
	waiter.Leave(end.reply != nil && !end.report.Replayed)
	end.report.Waited = time.Since(began)
	return end
}

// waiting is a call in the queue.
type waiting struct {
	call   *call
	waiter *queue.Waiter

	// clusters are those that it stands in line for, by snapshot, until reviewAt.
	clusters []cluster
	snapshot *routes.Snapshot
	reviewAt time.Time
}

func (w *waiting) run(ctx context.Context) result {
	c := w.call
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		until := c.limits().WaitUntil
		if ended(ctx) != nil || !time.Now().Before(until) {
			return w.giveUp(ctx)
		}
		if w.snapshot != c.router.routes.Snapshot() || !time.Now().Before(w.reviewAt) {
			w.standInLines()
		}
		timer.Reset(time.Until(earliest(until, w.reviewAt)))
		select {
		case line := <-w.waiter.Turns():
			if end, done := w.takeTurn(ctx, line); done {
				return end
			}
			w.endTurn()
		case <-timer.C:
		case <-w.snapshot.Replaced:
		case <-ctx.Done():
		case <-c.router.closed:
			return w.stopped()
		case <-c.request.options.StopWaiting:
			return w.stopped()
		}
	}
}

// standInLines works out the call's clusters, which change with the policies and with its latency steps.
func (w *waiting) standInLines() {
	c := w.call
	now := time.Now()
	w.snapshot = c.router.routes.Snapshot()
	w.reviewAt = now.Add(wire.MaxWait)
	if latency := c.request.options.Latency; latency != nil {
		if _, left := latency.StepAfter(now.Sub(c.began)); left > 0 {
			w.reviewAt = now.Add(left)
		}
	}
	w.clusters = nil
	var lines []queue.LineID
	all := c.request.clusters(w.snapshot, c.seed, now.Sub(c.began))
	for next, ok := all.next(); ok && len(lines) < maxLines; next, ok = all.next() {
		if !next.capped {
			w.clusters = append(w.clusters, next)
			lines = append(lines, c.request.lineIn(next.route))
		}
	}
	w.waiter.StandIn(lines)
}

// takeTurn asks one cluster, and reports whether that ends the wait.
func (w *waiting) takeTurn(ctx context.Context, line queue.LineID) (end result, done bool) {
	c := w.call
	i := slices.IndexFunc(w.clusters, func(at cluster) bool { return at.route.Policy.Cluster() == line.Cluster })
	if i < 0 { // the turn was given just before the policies changed
		return result{}, false
	}
	candidates := c.candidatesIn(w.clusters[i])
	if len(candidates.working) == 0 {
		return result{}, false
	}
	c.limit = time.Now().Add(c.router.config.totalTimeout)
	c.forgetOldAttempts()
	end = c.withJournal(ctx, func(ctx context.Context) result {
		if reply, _ := c.pass(ctx, candidates); reply != nil {
			return c.served(reply)
		}
		return c.failed(ctx)
	})
	callerLeft := end.failure != nil && ended(ctx) != nil
	return end, !callerLeft && !c.shouldWait(ctx, end)
}

// endTurn is for a turn that got no server. The oldest waiter is also the nearest
// to its deadline, and must not hold up the line with turns that it cannot use.
func (w *waiting) endTurn() {
	c := w.call
	outOfTime := len(c.attempts) > 0 && errors.Is(c.attempts[len(c.attempts)-1].Err, errNoTime)
	if !outOfTime {
		w.waiter.Miss()
		return
	}
	w.waiter.StepOut()
	w.reviewAt = time.Now().Add(max(c.remaining(), agonesBatch)) // another caller with its key may bring more time
}

// forgetOldAttempts keeps the latest attempts, and the older ones that may have left an orphan.
func (c *call) forgetOldAttempts() {
	if len(c.attempts) < maxKeptAttempts {
		return
	}
	oldest := max(slices.IndexFunc(c.attempts, func(a Attempt) bool { return a.Outcome != OutcomeUnknown }), 0)
	c.attempts = slices.Delete(c.attempts, oldest, oldest+1)
}

// giveUp ends a wait whose time is up, or whose caller has left.
func (w *waiting) giveUp(ctx context.Context) result {
	c := w.call
	if c.key.IsSet() && ended(ctx) == nil { // another router may have served the key meanwhile
		given, _, err := c.router.find(ctx, c.key.ID)
		if err == nil && given.KeyLabel == c.key.Label {
			c.allocation = given
			return replay(given)
		}
	}
	end := c.failed(ctx)
	if !errors.Is(end.failure, ErrOutcomeUnknown) {
		end.failure.reason = wire.NoCapacity
	}
	end.failure.detail = fmt.Sprintf("it waited %v", time.Since(c.began).Round(time.Millisecond))
	return end
}

func (w *waiting) stopped() result {
	const detail = "it stopped while the call waited for capacity; try again"
	return result{failure: &failure{reason: wire.Closed, detail: detail}, report: w.call.report()}
}
