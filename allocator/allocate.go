package allocator

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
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
	r.telemetry.EndCall(ctx, span, callEvent(&c.request, c.began, &result))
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
		return c.routeOncePerKey(ctx)
	default:
		return c.route(ctx)
	}
}

// route goes through the clusters, and through them again after a pause if that could help.
func (c *call) route(ctx context.Context) result {
	retries := c.router.newRetries()
	for {
		snapshot := c.router.routes.Snapshot()
		earlier := len(c.attempts)
		reply, final := c.pass(ctx, snapshot)
		latest := c.attempts[earlier:]
		switch {
		case reply != nil:
			return c.served(reply)
		case final:
			return c.failed(ctx)
		case len(c.attempts) == 0:
			return result{failure: &failure{reason: wire.NoPolicy, detail: snapshot.WhyNone(c.request.query())}}
		case slices.ContainsFunc(latest, Attempt.lostItsEndpoint) && snapshot != c.router.routes.Snapshot():
			continue // the policies changed under the call, which is no cluster's failure
		case slices.ContainsFunc(latest, Attempt.isWorthAnotherPass) && retries.wait(ctx, c.remaining()):
			continue
		default:
			return c.failed(ctx)
		}
	}
}

// pass tries each cluster once, with no wait in between. final means that no
// further attempt may be made.
func (c *call) pass(ctx context.Context, snapshot *routes.Snapshot) (reply *allocationpb.AllocationResponse, final bool) {
	candidates := newCandidates(snapshot, &c.request, c.seed)
	for ended(ctx) == nil && time.Now().Before(c.limit) {
		next, ok := candidates.next(c.remaining())
		if !ok {
			return nil, false
		}
		if c.firstChoice == nil {
			c.firstChoice = candidates.first
		}
		reply, attempt := c.attempt(ctx, next)
		switch move := rules[attempt.Outcome].move; {
		case move == finish, attempt.Outcome == OutcomeUnknown && c.limits().AtMostOnce:
			return reply, true
		case move == nextCluster:
			candidates.skipCluster(next)
		case attempt.Outcome == OutcomeNotSent && attempt.Duration >= next.connectTimeout:
			candidates.retryLast(next) // it may still connect while the others are asked
		}
	}
	return nil, true
}
