package allocator

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Allocate gets a game server from the first cluster, in the policies' order,
// that has one. It does not change req. It returns a reply or an error, never
// both and never neither; see [ErrNoCapacity] and its neighbours for the errors.
//
// opts may mix this package's call options with gRPC's own, which are passed on
// to the cluster, as is the outgoing metadata of ctx. Limits on message size are
// ignored. A call with a key may outlive its caller, so it leaves out the
// options that write back: the cluster's headers and trailers, Peer and OnFinish.
func (r *Router) Allocate(
	ctx context.Context, req *allocationpb.AllocationRequest, opts ...grpc.CallOption,
) (*allocationpb.AllocationResponse, error) {
	c := &call{router: r, began: time.Now()}
	ctx, span := r.telemetry.StartCall(ctx)
	result := c.run(ctx, req, opts)
	result.report.Region = c.request.regionOf(r.routes.Snapshot(), &result.report)
	c.finish(ctx, span, &result)
	c.request.deliver(&result)
	if result.failure != nil {
		return nil, result.failure
	}
	return result.reply, nil
}

func (c *call) run(ctx context.Context, req *allocationpb.AllocationRequest, opts []grpc.CallOption) result {
	if !c.router.enter() {
		return result{failure: &failure{reason: wire.Closed}}
	}
	defer c.router.calls.Done()
	ctx, refusal := c.prepare(ctx, req, opts)
	switch {
	case refusal != nil:
		return result{failure: refusal}
	case c.request.options.Keyed:
		return c.serveOncePerKey(ctx)
	default:
		return c.serve(ctx)
	}
}

// serve asks the clusters and then, if the caller wants to, waits for capacity.
func (c *call) serve(ctx context.Context) result {
	first := c.withJournal(ctx, c.route)
	if c.shouldWait(ctx, first) {
		return c.wait(ctx)
	}
	return first
}

// route goes through the clusters, and through them again after a pause if that could help.
func (c *call) route(ctx context.Context) result {
	retries := c.router.newRetries()
	for {
		snapshot := c.router.routes.Snapshot()
		earlier := len(c.attempts)
		reply, final := c.pass(ctx, c.candidates(snapshot))
		latest := c.attempts[earlier:]
		switch {
		case reply != nil:
			return c.served(reply)
		case final:
			return c.failed(ctx)
		case c.firstChoice == nil:
			return result{failure: c.request.whyNoCluster(snapshot)}
		case slices.ContainsFunc(latest, Attempt.lostItsEndpoint) && snapshot != c.router.routes.Snapshot():
			continue // the policies changed under the call, which is no cluster's failure
		case !c.mayWait() && slices.ContainsFunc(latest, Attempt.isWorthAnotherPass) && retries.wait(ctx, c.remaining()):
			continue
		default:
			return c.failed(ctx)
		}
	}
}

// pass tries each candidate once, with no wait in between. final means that no
// further attempt may be made.
func (c *call) pass(ctx context.Context, candidates candidates) (reply *allocationpb.AllocationResponse, final bool) {
	defer c.noteOrder(&candidates)
	for ended(ctx) == nil && time.Now().Before(c.limit) && !c.journal.Superseded() {
		next, ok := candidates.next(c.remaining())
		if !ok {
			return nil, false
		}
		reply, attempt := c.attempt(ctx, next)
		switch move := rules[attempt.Outcome].move; {
		case move == finish, attempt.Outcome == OutcomeUnknown && c.limits().AtMostOnce:
			return reply, true
		case attempt.wasHidden() && c.mayAskAgain():
			candidates.retryNext(next)
		case move == nextCluster:
			candidates.skipCluster(next)
		case attempt.Outcome == OutcomeNotSent && attempt.Duration >= next.connectTimeout:
			candidates.retryLast(next) // it may still connect while the others are asked
		}
	}
	return nil, true
}
