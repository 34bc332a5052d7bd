package allocator

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/idempotency"
	"github.com/allocrouter/allocrouter/allocator/internal/journal"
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

	// limit is the router's bound on the call, or on its present turn if it waits.
	limit time.Time
	// own are the caller's limits. shared replace them while the call runs for all who have its key.
	own    idempotency.Limits
	shared *atomic.Pointer[idempotency.Limits]

	journal journal.Call
	// findKey is set if the key may have a server that only its label can tell of.
	findKey bool

	// queued is set once it waits for capacity.
	queued bool

	attempts    []Attempt
	passedOver  []PassedOver
	firstChoice *routes.Route
	choice      int // of the latest attempt
	// allocation is what the key was given.
	allocation *idempotency.Allocation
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
	options := &c.request.options
	c.seed = rand.Uint64()
	c.labelled = !config.unlabelled && !c.request.relayed
	c.limit = c.began.Add(config.totalTimeout)
	deadline, _ := ctx.Deadline()
	c.own.Deadline = cmp.Or(deadline, c.limit.Add(options.Wait))
	c.own.AtMostOnce = options.AtMostOnce || config.atMostOnce || c.request.relayed
	if options.Wait > 0 {
		c.own.WaitUntil = c.began.Add(options.Wait)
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

// timeForLookups leaves at least half of the call's time for other clusters.
func (c *call) timeForLookups() time.Duration {
	return min(c.router.config.attemptTimeout, c.remaining()) / 2
}

// noteOrder keeps, for the report, what a pass has made of the policies' order.
func (c *call) noteOrder(candidates *candidates) {
	if c.firstChoice == nil {
		c.firstChoice = candidates.first
	}
	for _, passed := range candidates.passedOver {
		if len(c.passedOver) < maxListed && !slices.Contains(c.passedOver, passed) {
			c.passedOver = append(c.passedOver, passed)
		}
	}
}

func (c *call) report() Report { return Report{Attempts: c.attempts, PassedOver: c.passedOver} }

func (c *call) served(reply *allocationpb.AllocationResponse) result {
	last := c.attempts[len(c.attempts)-1]
	if c.firstChoice != nil && c.firstChoice.Policy.Cluster() != last.Cluster {
		c.router.telemetry.CountFailover(clusterOf(&c.firstChoice.Policy))
	}
	report := c.report()
	report.Cluster = last.Cluster
	report.Policy = last.Policy
	report.Endpoint = last.Endpoint
	report.Choice = c.choice
	return result{reply: reply, report: report}
}

func (c *call) failed(ctx context.Context) result {
	report := c.report()
	return result{failure: summarizeFailure(report, ended(ctx)), report: report}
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
