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
// that has one. It does not change req. It returns a reply or an [*Error], never
// both and never neither; see [ErrNoCapacity] and its neighbours.
//
// opts may mix this package's call options with gRPC's own, which are passed on
// to the cluster, as is the outgoing metadata of ctx. Limits on message size are
// ignored. A call with a key may outlive its caller, so it leaves out the
// options that write back: the cluster's headers and trailers, Peer and OnFinish.
func (r *Router) Allocate(
	ctx context.Context, req *allocationpb.AllocationRequest, opts ...grpc.CallOption,
) (*allocationpb.AllocationResponse, error) {
	request := &request{began: time.Now()}
	ctx, span := r.telemetry.StartCall(ctx)
	result := r.allocate(ctx, request, req, opts)
	result.report.Region = request.regionOf(r.routes.Snapshot(), &result.report)
	result.err = r.explainMissingFleet(request, result.err)
	r.finishCall(ctx, span, request, &result)
	request.deliver(&result)
	if result.err != nil {
		return nil, result.err
	}
	return result.reply, nil
}

func (r *Router) allocate(ctx context.Context, request *request, req *allocationpb.AllocationRequest, opts []grpc.CallOption) result {
	if !r.enter() {
		return result{err: &Error{reason: wire.Closed}}
	}
	defer r.calls.Done()
	ctx, refusal := request.read(ctx, r, req, opts)
	switch {
	case refusal != nil:
		return result{err: refusal}
	case request.options.Keyed:
		return r.allocateOncePerKey(ctx, request)
	default:
		return r.newCall(request, r.keys.Begin(request.intent)).run(ctx)
	}
}

// run is the whole way of a call. It starts again only if another router takes its key over.
func (c *call) run(ctx context.Context) result {
	for {
		end := c.runClaimed(ctx)
		c.claim.End(ctx, end.err.forTicket())
		switch {
		case c.claim.Canceled():
			return result{err: &Error{reason: wire.Canceled, attempts: c.log.attempts}, report: end.report}
		case end.err == nil || !c.claim.Superseded() || ended(ctx) != nil:
			return end
		}
	}
}

// runClaimed claims the key, if there is one, asks the clusters, and waits for capacity if the caller wants to.
func (c *call) runClaimed(ctx context.Context) result {
	given, failure := c.claim.Claim(ctx)
	switch {
	case failure != nil:
		return result{err: keyError(ctx, failure), report: c.log.report()}
	case given.Allocation != nil:
		return replay(given)
	}
	if end, done := c.reclaim(ctx); done {
		return end
	}
	end := c.route(ctx)
	c.countRouted(&end)
	if c.shouldWait(ctx, end) {
		return wait(ctx, c, end.err)
	}
	return end
}

// route goes through the clusters, and through them again after a pause if that could help.
func (c *call) route(ctx context.Context) result {
	retries := c.router.newRetries()
	for {
		snapshot := c.router.routes.Snapshot()
		earlier := len(c.log.attempts)
		reply, final := c.pass(ctx, newCandidates(c.request, snapshot, c.router.queue, c.waitedBefore()))
		latest := c.log.attempts[earlier:]
		switch {
		case reply != nil:
			return c.served(reply)
		case final:
			return c.log.failed(ctx)
		case c.log.firstChoice == nil:
			return result{err: c.request.whyNoCluster(snapshot)}
		case slices.ContainsFunc(latest, Attempt.lostItsEndpoint) && snapshot != c.router.routes.Snapshot():
			continue // the policies changed under the call, which is no cluster's failure
		case !c.mayWait() && slices.ContainsFunc(latest, Attempt.isWorthAnotherPass) && retries.wait(ctx, c.claim.Remaining()):
			continue
		default:
			return c.log.failed(ctx)
		}
	}
}

// pass tries each candidate once, with no wait in between. final means that no
// further attempt may be made.
func (c *call) pass(ctx context.Context, candidates candidates) (reply *allocationpb.AllocationResponse, final bool) {
	defer c.log.noteOrder(&candidates)
	var hidden hiddenMisses
	for ended(ctx) == nil && time.Now().Before(c.claim.Limit()) && !c.claim.Superseded() {
		next, ok := candidates.next(c.claim.Remaining())
		if !ok {
			return nil, false
		}
		reply, attempt := c.attempt(ctx, next)
		switch move := rules[attempt.Outcome].move; {
		case move == finish, attempt.Outcome == OutcomeUnknown && c.claim.Terms().AtMostOnce:
			return reply, true
		case attempt.wasHidden() && hidden.mayAskAgain(attempt, c.claim.Remaining()):
			candidates.retryNext(next)
		case move == nextCluster:
			candidates.skipCluster(next)
		case attempt.Outcome == OutcomeNotSent && attempt.Duration >= next.connectTimeout:
			candidates.retryLast(next) // it may still connect while the others are asked
		}
	}
	return nil, true
}
