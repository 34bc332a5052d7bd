package allocator

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/idempotency"
	"github.com/allocrouter/allocrouter/allocator/internal/journal"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/allocator/internal/recovery"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// maxReclaimTime allows an earlier attempt's cluster two misses, and one batch of contention.
const maxReclaimTime = 4 * agonesBatch

var errStillOpen = errors.New("an earlier attempt with this key may still take a server there")

// serveOncePerKey makes this router's calls that have one key share one allocation.
func (c *call) serveOncePerKey(ctx context.Context) result {
	if ended(ctx) != nil {
		return c.failed(ctx)
	}
	c.key = labels.NewKey(c.request.options.Key, &c.request.Request)
	c.seed = c.key.ID.Seed()
	got, err := c.router.keys.Do(ctx, c.key, c.own, c.detach)
	switch {
	case err != nil:
		return result{failure: keyError(ctx, err)}
	case got.Replay != nil:
		return replay(got.Replay)
	case got.Value.failure != nil && got.Value.failure.ended != nil: // the work saw only that it was cancelled
		own := *got.Value.failure
		own.ended = ctx.Err()
		return result{failure: &own, report: got.Value.report}
	default:
		return got.Value
	}
}

func keyError(ctx context.Context, err error) *failure {
	if errors.Is(err, idempotency.ErrDifferentRequest) {
		return invalidRequestError(err)
	}
	return &failure{reason: wire.OutcomeUnknown, ended: ended(ctx), detail: err.Error()}
}

// detach returns the call as work that can go on after its first caller has left.
func (c *call) detach() idempotency.Work[result] {
	shared := *c
	shared.request = c.request.detached()
	return func(ctx context.Context, limits *atomic.Pointer[idempotency.Limits]) (result, *idempotency.Allocation) {
		shared.shared = limits
		served := shared.serve(ctx)
		return served, shared.allocation
	}
}

// withJournal runs allocate while the call holds its record, unless its key turns out to have a server.
func (c *call) withJournal(ctx context.Context, allocate func(context.Context) result) result {
	if !c.key.IsSet() {
		c.journal = c.router.journal.Begin()
		defer c.endJournal()
		return allocate(ctx)
	}
	for {
		end, again := c.withClaim(ctx, allocate)
		if !again || ended(ctx) != nil || c.remaining() <= 0 {
			return end
		}
	}
}

func (c *call) endJournal() { c.journal.End(c.remaining()) }

// withClaim reports whether the key must be claimed again.
func (c *call) withClaim(ctx context.Context, allocate func(context.Context) result) (end result, again bool) {
	claim, known, err := c.router.journal.Claim(ctx, c.key, c.remaining())
	if err != nil {
		return result{failure: keyError(ctx, err), report: c.report()}, false
	}
	c.journal = claim
	defer c.endJournal()

	given := c.router.recall(ctx, c.key.ID, known, c.request.detachedOptions())
	switch {
	case given != nil && given.KeyLabel != c.key.Label:
		return result{failure: invalidRequestError(idempotency.ErrDifferentRequest)}, false
	case given != nil:
		c.allocation = given
		if known.Given == nil { // the store has lost it
			c.journal.Give("", given, c.remaining())
		}
		return replay(given), false
	case known.Given != nil: // it had been released, so the key was not claimed
		return c.failed(ctx), true
	}

	earlier := c.journal.Earlier()
	if reclaimed, done := c.reclaim(ctx, earlier); done {
		return reclaimed, false
	}
	c.findKey = len(earlier) > 0 || !c.journal.KnowsKey()
	end = allocate(ctx)
	return end, c.journal.Superseded()
}

// reclaim asks the clusters of the key's earlier attempts for their servers. It
// is done if it finds one, or if the call may take no other.
func (c *call) reclaim(ctx context.Context, earlier []journal.Attempt) (end result, done bool) {
	for _, open := range earlier {
		attempt, reply := c.askFor(ctx, open)
		if reply != nil {
			c.attempts = append(c.attempts, attempt)
			c.allocation = c.newAllocation(open.Place, 0, reply, false)
			c.journal.Give(open.Labels.ID, c.allocation, c.remaining())
			return c.served(reply), true
		}
		if c.limits().AtMostOnce && open.State != journal.Reported {
			c.attempts = append(c.attempts, attempt)
			done = true
		}
	}
	if done {
		return c.failed(ctx), true
	}
	return result{}, false
}

func (c *call) askFor(ctx context.Context, open journal.Attempt) (Attempt, *allocationpb.AllocationResponse) {
	began := time.Now()
	finder := c.router.routes.FinderAt(open.Place, c.request.detachedOptions())
	allowed := min(maxReclaimTime, c.timeForLookups())
	if c.limits().AtMostOnce { // there is no other cluster to keep time for
		finder.EvenIfDown = true
		allowed = min(c.router.config.attemptTimeout, c.remaining())
	}
	ctx, cancel := context.WithTimeout(ctx, allowed)
	defer cancel()
	reply := recovery.Keep(ctx, finder, open.Labels)

	attempt := Attempt{Cluster: open.Place.Cluster, Policy: open.Place.Policy, ID: open.Labels.ID, Duration: time.Since(began)}
	if reply == nil {
		attempt.Endpoint = open.Place.Endpoint
		attempt.Outcome = OutcomeUnknown
		attempt.Err = errStillOpen
	} else {
		attempt.Endpoint = reply.GetSource()
		attempt.Outcome = OutcomeRecovered
	}
	return attempt, reply
}

// newAllocation returns nil for a call that has no key.
func (c *call) newAllocation(
	place routes.Place, choice int, reply *allocationpb.AllocationResponse, inherited bool,
) *idempotency.Allocation {
	if !c.key.IsSet() {
		return nil
	}
	place.Endpoint = reply.GetSource()
	allocation := &idempotency.Allocation{Place: place, KeyLabel: c.key.Label, Choice: choice, Inherited: inherited}
	allocation.SetReply(reply)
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
