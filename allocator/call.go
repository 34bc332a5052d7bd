package allocator

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/idempotency"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

// call is the state of one Allocate.
type call struct {
	router  *Router
	began   time.Time
	request request
	key     labels.Key
	// seed fixes the weighted order.
	seed uint64
	// labelled is whether this router labels the attempts and looks for their servers.
	labelled bool

	// limit is the router's bound on the whole call.
	limit time.Time
	// own are the caller's limits. shared replace them while the call runs for all who have its key.
	own    idempotency.Limits
	shared *atomic.Pointer[idempotency.Limits]

	attempts    []Attempt
	firstChoice *routes.Route
	latest      candidate // of the latest attempt
}

// result is the end of a call: a reply or a failure, and the report.
type result struct {
	reply   *allocationpb.AllocationResponse
	failure *failure
	report  Report
}

// prepare takes in the request and its options. It returns the context to call
// clusters with, or why the request is refused.
func (c *call) prepare(ctx context.Context, req *allocationpb.AllocationRequest, opts []grpc.CallOption) (context.Context, *failure) {
	config := &c.router.config
	ctx, refusal := c.request.read(ctx, c.router, req, opts)
	c.seed = rand.Uint64()
	c.labelled = !config.unlabelled && !c.request.relayed
	c.limit = c.began.Add(config.totalTimeout)
	deadline, _ := ctx.Deadline()
	c.own = idempotency.Limits{
		Deadline:   cmp.Or(deadline, c.limit),
		AtMostOnce: c.request.options.AtMostOnce || config.atMostOnce || c.request.relayed,
	}
	return ctx, refusal
}

func (c *call) limits() idempotency.Limits {
	if c.shared != nil {
		return *c.shared.Load()
	}
	return c.own
}

// remaining is how long until the caller's deadline or the router's limit.
func (c *call) remaining() time.Duration {
	return time.Until(earliest(c.limits().Deadline, c.limit))
}

func (c *call) served(reply *allocationpb.AllocationResponse) result {
	last := c.attempts[len(c.attempts)-1]
	if c.firstChoice.Policy.Cluster() != last.Cluster {
		c.router.telemetry.CountFailover(clusterOf(&c.firstChoice.Policy))
	}
	report := Report{Cluster: last.Cluster, Policy: last.Policy, Endpoint: last.Endpoint, Choice: c.latest.choice, Attempts: c.attempts}
	return result{reply: reply, report: report}
}

func (c *call) failed(ctx context.Context) result {
	return result{failure: summarizeFailure(c.attempts, ended(ctx)), report: Report{Attempts: c.attempts}}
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

func earliest(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
