package allocator

import (
	"context"
	"errors"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/transport"
)

// abandonedAfter is how long a caller must have waited for its leaving to count
// against the endpoint. Without it, an allocator that hangs for longer than
// callers wait would never be ejected.
const abandonedAfter = time.Second

// attempt tries one stop, and records how it went.
func (c *call) attempt(ctx context.Context, at stop) (reply *allocationpb.AllocationResponse, attempt Attempt) {
	began := time.Now()
	attempt = Attempt{Cluster: at.route.policy.Cluster(), Policy: at.route.policy.Name, Outcome: OutcomeRefused, Err: at.route.err}
	ctx, span := c.router.telemetry.startAttempt(ctx, c, at)
	if at.endpoint != nil {
		attempt.Endpoint = at.endpoint.source
		reply = c.exchange(ctx, at, began, &attempt)
	}
	attempt.Duration = time.Since(began)
	if reply != nil {
		reply.Source = attempt.Endpoint
	}
	c.attempts, c.choice = append(c.attempts, attempt), at.choice

	if left := attempt.Outcome == OutcomeUnknown && ended(ctx) != nil; at.endpoint != nil && (!left || attempt.Duration >= abandonedAfter) {
		c.router.judgeEndpoint(at, &attempt)
	}
	c.router.fullness.observe(c, at.route, attempt.Outcome)
	at.route.tally.observe(&attempt)
	c.router.telemetry.endAttempt(ctx, span, at.route, &attempt)
	return reply, attempt
}

// exchange sends the request and, if the reply is lost, looks for its server.
func (c *call) exchange(ctx context.Context, at stop, began time.Time, attempt *Attempt) (reply *allocationpb.AllocationResponse) {
	stamp := c.newStamp()
	attempt.ID = stamp.id
	sending, cancel := context.WithDeadline(ctx, earliest(began.Add(c.router.config.attemptTimeout), c.limit))
	defer cancel()
	if stamp.key != "" && c.hasCounterActions() {
		if reply, attempt.Outcome, attempt.Err = c.findByKey(sending, at, stamp); attempt.Outcome != OutcomeNoCapacity {
			return reply
		}
	}

	reply, sent, err := at.endpoint.call(sending, at.patience, c.forwarded(at.route, stamp), c.grpcOptions)
	if attempt.Outcome, attempt.Err = judge(sent, err), err; attempt.Outcome == OutcomeInvalid {
		attempt.Err = complaint(err)
	}
	if attempt.Outcome == OutcomeUnknown && c.labelled && ended(ctx) == nil {
		if reply = c.recoverReply(ctx, at, stamp, ended(sending) != nil); reply != nil {
			attempt.Outcome = OutcomeRecovered
		}
	}
	if reply != nil && c.labelled && !c.clearStaleLabels(ctx, at, stamp, reply) {
		attempt.Outcome, attempt.Err = OutcomeUnknown, errors.New("its server has an old orphan mark, which could not be cleared")
	}
	if reply != nil && ctx.Err() != nil {
		attempt.Outcome, attempt.Err = OutcomeUnknown, errors.New("the reply came after the caller had left")
	}
	if attempt.Outcome == OutcomeUnknown {
		c.router.orphans.start(ctx, c, at, stamp, reply)
		return nil
	}
	return reply
}

func earliest(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// lostItsEndpoint reports whether the attempt's policy was withdrawn before it could be sent.
func (a Attempt) lostItsEndpoint() bool { return errors.Is(a.Err, transport.ErrClosed) }
