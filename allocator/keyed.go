package allocator

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/allocrouter/allocrouter/allocator/internal/idempotency"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// routeOncePerKey makes the calls that have one key share one allocation.
func (c *call) routeOncePerKey(ctx context.Context) result {
	if ended(ctx) != nil {
		return c.failed(ctx)
	}
	c.key = labels.NewKey(c.request.options.Key, &c.request.Request)
	c.seed = c.key.ID.Seed()
	got, err := c.router.keys.Do(ctx, c.key, c.own, c.detach)
	switch {
	case errors.Is(err, idempotency.ErrDifferentRequest):
		return result{failure: invalidRequestError(err)}
	case err != nil:
		return result{failure: &failure{reason: wire.OutcomeUnknown, ended: ended(ctx), detail: err.Error()}}
	case got.Replay != nil:
		return replay(got.Replay)
	case got.Value.failure != nil && ctx.Err() != nil: // the work saw only that it was cancelled
		return result{failure: summarizeFailure(got.Value.report.Attempts, ctx.Err()), report: got.Value.report}
	default:
		return got.Value
	}
}

// detach returns the call as work that can go on after its first caller has left.
func (c *call) detach() idempotency.Work[result] {
	shared := *c
	shared.request = c.request.detached()
	return func(ctx context.Context, limits *atomic.Pointer[idempotency.Limits]) (result, *idempotency.Allocation) {
		shared.shared = limits
		served := shared.route(ctx)
		if served.reply == nil {
			return served, nil
		}
		return served, newAllocation(shared.key, served)
	}
}

func newAllocation(key labels.Key, served result) *idempotency.Allocation {
	report := served.report
	last := report.Attempts[len(report.Attempts)-1]
	allocation := &idempotency.Allocation{
		KeyLabel:  key.Label,
		Cluster:   report.Cluster,
		Policy:    report.Policy,
		Endpoint:  report.Endpoint,
		Choice:    report.Choice,
		Inherited: last.Outcome == OutcomeRecovered && last.Err == nil,
	}
	allocation.SetReply(served.reply)
	return allocation
}

func replay(given *idempotency.Allocation) result {
	reply, err := given.Reply()
	if err != nil {
		return result{failure: &failure{reason: wire.OutcomeUnknown, detail: "the remembered reply: " + err.Error()}}
	}
	report := Report{Cluster: given.Cluster, Policy: given.Policy, Endpoint: given.Endpoint, Choice: given.Choice, Replayed: true}
	return result{reply: reply, report: report}
}
