package allocator

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/queue"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// maxLines is how many of its clusters a call waits for, the best first.
	maxLines = 64
	// maxDownLines is how many of a call's lines may be at clusters that are down.
	// It looks at its other such clusters about once in watchDownEvery.
	maxDownLines   = 4
	watchDownEvery = time.Second
	// bytesPerWaiter makes large requests count for more, so that the limit on waiters bounds memory.
	bytesPerWaiter = 4 << 10
	// maxFleetName is the longest that a label's value can be.
	maxFleetName = 63
	// reloadSpread is the time over which the waiters take in new policies, so that other calls do not queue behind them all.
	reloadSpread = 500 * time.Millisecond
	// answersPerTurn is how many of its cluster's answers a turn may take before its line goes on without it.
	answersPerTurn = 2
)

// waiter is a call in the queue.
type waiter struct {
	call  *call
	place *queue.Waiter

	// clusters are the call's best under the policies of snapshot. They are worked out again at reviewAt.
	clusters []cluster
	snapshot *routes.Snapshot
	reviewAt time.Time
	// replaced is closed when newer policies come. It is nil once that has moved reviewAt.
	replaced <-chan struct{}
	// down has the clusters past maxDownLines. The waiter stands in no line for them until one is back.
	down []*routes.Route
}

// wait stands in line at each of the call's clusters, and asks whenever it has a turn. why is how its first pass ended.
func wait(ctx context.Context, c *call, why *Error) result {
	began := time.Now()
	request := c.request
	place, err := c.router.queue.Join(queue.Call{
		Arrived:   c.claim.Arrived(),
		Fleet:     queue.Fleet{Namespace: request.Namespace, Name: fmt.Sprintf("%.*s", maxFleetName, request.Fleet)},
		OnlyFleet: request.OnlyFleet(),
		Cost:      1 + request.size/bytesPerWaiter,
	})
	if err != nil {
		detail := fmt.Sprintf("%v (the limit is %d); try again", err, c.router.config.maxWaiters)
		return result{err: &Error{reason: wire.Overloaded, detail: detail}, report: c.log.report()}
	}
	c.inLine = true
	c.watchLocal()
	c.log.trim()
	w := waiter{call: c, place: place}
	w.standInLines()
	w.noteFullClusters()
	c.claim.Wait(ctx, why.reason, place)
	end := w.run(ctx)
	place.Leave(end.reply != nil)
	c.countWaitEnded(w.clusters, &end)
	end.report.Waited = time.Since(began)
	return end
}

func (w *waiter) run(ctx context.Context) result {
	c := w.call
	timer := time.NewTimer(wire.MaxWait)
	defer timer.Stop()
	for {
		left := time.Until(c.claim.Terms().WaitUntil)
		if ended(ctx) != nil || left <= 0 || c.claim.Superseded() {
			return w.giveUp(ctx)
		}
		if !time.Now().Before(w.reviewAt) || slices.ContainsFunc(w.down, isUp) {
			w.standInLines()
		}
		if len(w.down) > 0 {
			left = min(left, watchDownEvery/2+rand.N(watchDownEvery))
		}
		timer.Reset(min(left, time.Until(w.reviewAt)))
		select {
		case demand := <-w.place.Turns():
			if end, done := w.takeTurn(ctx, demand); done {
				return end
			}
		case <-w.replaced:
			w.replaced = nil
			w.reviewAt = earliest(w.reviewAt, time.Now().Add(rand.N(reloadSpread)))
		case <-timer.C:
		case <-c.claim.Changed():
		case <-ctx.Done():
		case <-c.router.closed:
			return w.stopped()
		case <-c.request.options.StopWaiting:
			return w.stopped()
		}
	}
}

// standInLines works out the call's clusters, which change with the policies and with its latency steps.
func (w *waiter) standInLines() {
	request := w.call.request
	now := time.Now()
	waited := now.Sub(w.call.claim.Arrived())
	w.snapshot = w.call.router.routes.Snapshot()
	w.replaced = w.snapshot.Replaced
	w.reviewAt = now.Add(wire.MaxWait)
	if latency := request.options.Latency; latency != nil {
		if _, left := latency.StepAfter(waited); left > 0 {
			w.reviewAt = now.Add(left)
		}
	}
	w.clusters = request.appendBestClusters(w.clusters[:0], w.snapshot, waited)
	w.down = w.down[:0]
	var demands []backend.Demand
	downLines := 0
	for _, next := range w.clusters {
		if !isUp(next.route) {
			downLines++
			if downLines > maxDownLines {
				w.down = append(w.down, next.route)
				continue
			}
		}
		demands = append(demands, next.route.Demand(&request.Request))
	}
	w.place.StandIn(demands)
	w.call.countWaiting(w.clusters)
}

// noteFullClusters tells the lines what the first pass heard. Health may not know, if another call was served in the same batch.
func (w *waiter) noteFullClusters() {
	for _, at := range w.clusters {
		if w.call.log.lastAt(at.route).Outcome == OutcomeNoCapacity {
			w.place.NoteFull(at.route.Demand(&w.call.request.Request))
		}
	}
}

func isUp(route *routes.Route) bool {
	return slices.ContainsFunc(route.Endpoints, func(endpoint *routes.Endpoint) bool { return !endpoint.Health.Down() })
}

// takeTurn asks one cluster, and reports whether that ends the wait.
func (w *waiter) takeTurn(ctx context.Context, demand backend.Demand) (end result, done bool) {
	c := w.call
	if w.snapshot != c.router.routes.Snapshot() {
		w.standInLines()
	}
	var candidates candidates
	i := slices.IndexFunc(w.clusters, func(at cluster) bool { return at.route.Demand(&c.request.Request) == demand })
	if i >= 0 {
		candidates = candidatesIn(c.request, w.clusters[i])
	}
	if len(candidates.working) == 0 {
		w.place.End(queue.Unreachable)
		return result{}, false
	}

	c.claim.Restart()
	c.log.trim()
	w.place.Expect(agones.Patience(answersPerTurn, w.clusters[i].route.Endpoints...) + c.claim.TimeForStore())
	if reply, _ := c.pass(ctx, candidates); reply != nil {
		return c.served(reply), true
	}
	end = c.log.failed(ctx)
	if ended(ctx) == nil && !c.shouldWait(ctx, end) {
		return end, true
	}
	w.endTurn(w.clusters[i].route)
	return result{}, false
}

// endTurn is for a turn that got no server.
func (w *waiter) endTurn(asked *routes.Route) {
	var last Attempt
	if attempts := w.call.log.attempts; len(attempts) > 0 {
		last = attempts[len(attempts)-1]
	}
	switch {
	case last.hadNoTime():
		// The oldest waiter is also the nearest to its deadline, and must not hold up the line with
		// turns that it cannot use. It comes back if another caller with its key has brought more time.
		w.place.StepOut()
		w.reviewAt = time.Now().Add(max(w.call.claim.Remaining(), reloadSpread))
	case last.Outcome == OutcomeNoCapacity:
		w.place.End(queue.Full)
	case last.Outcome == OutcomeNotSent && asked.IsEjected():
		w.place.End(queue.Unreachable)
	default:
		w.place.End(queue.Failed)
	}
}

// giveUp ends a wait whose time is up, or whose caller has left.
func (w *waiter) giveUp(ctx context.Context) result {
	c := w.call
	end := c.log.failed(ctx)
	end.err.detail = fmt.Sprintf("it waited %v", time.Since(c.claim.Arrived()).Round(time.Millisecond))
	if end.err.reason == wire.OutcomeUnknown {
		return end
	}
	end.err.reason = wire.NoCapacity
	isFull := func(at cluster) bool { return !w.isUnavailable(at) }
	if len(w.clusters) > 0 && !slices.ContainsFunc(w.clusters, isFull) {
		end.err.reason = wire.Unavailable
	}
	return end
}

// isUnavailable reports whether a cluster is not known to be full. Most waiters have not asked it themselves for long.
func (w *waiter) isUnavailable(at cluster) bool {
	return at.route.IsEjected() || w.call.log.hasFailedAt(at.route)
}

func (w *waiter) stopped() result {
	const detail = "it stopped while the call waited for capacity; try again"
	return result{err: &Error{reason: wire.Closed, detail: detail}, report: w.call.log.report()}
}

func earliest(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
