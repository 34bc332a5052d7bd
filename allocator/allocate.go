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
func (r *Router) Allocate(ctx context.Context, req *allocationpb.AllocationRequest, opts ...grpc.CallOption) (*allocationpb.AllocationResponse, error) {
	c := &call{router: r, began: time.Now()}
	ctx = r.telemetry.startCall(ctx, c)
	result := r.allocate(ctx, c, req, opts)
	r.telemetry.endCall(ctx, c, &result)
	c.deliver(&result)
	if result.failure != nil {
		return nil, result.failure
	}
	return result.reply, nil
}

// result is the end of a call: a reply or a failure, and the report.
type result struct {
	reply   *allocationpb.AllocationResponse
	failure *failure
	report  Report
}

func (r *Router) allocate(ctx context.Context, c *call, req *allocationpb.AllocationRequest, opts []grpc.CallOption) result {
	if !r.enter() {
		return result{failure: &failure{reason: wire.Closed}}
	}
	defer r.calls.Done()
	ctx, refusal := c.read(ctx, req, opts)
	switch {
	case refusal != nil:
		return result{failure: refusal}
	case c.options.Keyed:
		return r.keys.allocate(ctx, c)
	default:
		return c.route(ctx)
	}
}

// route goes through the clusters, and through them again after a pause if that could help.
func (c *call) route(ctx context.Context) result {
	retries := retries{call: c}
	c.router.budget.earn()
	for {
		current := c.router.snapshot.Load()
		earlier := len(c.attempts)
		reply, final := c.pass(ctx, current)
		switch {
		case reply != nil:
			return c.served(reply)
		case len(c.attempts) == 0 && ended(ctx) == nil:
			return result{failure: current.noPolicy(c.query)}
		case final:
		case slices.ContainsFunc(c.attempts[earlier:], Attempt.lostItsEndpoint) && current != c.router.snapshot.Load():
			continue // the policies changed under the call, which is no cluster's failure
		case slices.ContainsFunc(c.attempts[earlier:], func(a Attempt) bool { return rules[a.Outcome].retry }) && retries.wait(ctx):
			continue
		}
		return result{failure: verdict(c.attempts, ended(ctx)), report: Report{Attempts: c.attempts}}
	}
}

// pass tries each cluster once, with no wait in between. final means that no
// further attempt may be made.
func (c *call) pass(ctx context.Context, current *snapshot) (reply *allocationpb.AllocationResponse, final bool) {
	stops := c.itinerary(current)
	for ended(ctx) == nil && time.Now().Before(c.limit) {
		stop, ok := stops.next()
		if !ok {
			return nil, false
		}
		reply, attempt := c.attempt(ctx, stop)
		switch move := rules[attempt.Outcome].move; {
		case move == finish, attempt.Outcome == OutcomeUnknown && c.terms().atMostOnce:
			return reply, true
		case move == nextCluster:
			stops.leave(stop)
		case attempt.Outcome == OutcomeNotSent && attempt.Duration >= stop.patience:
			stops.comeBackTo(stop) // it may still connect while the others are asked
		}
	}
	return nil, true
}

func (c *call) served(reply *allocationpb.AllocationResponse) result {
	last := c.attempts[len(c.attempts)-1]
	if c.firstChoice.policy.Cluster() != last.Cluster {
		c.router.telemetry.countFailover(c.firstChoice)
	}
	return result{reply: reply, report: Report{Cluster: last.Cluster, Policy: last.Policy, Endpoint: last.Endpoint, Choice: c.choice, Attempts: c.attempts}}
}

// ended is ctx.Err, but does not lag behind the deadline as that can.
func ended(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}
