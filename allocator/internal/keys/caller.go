package keys

import (
	"context"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// leaveGrace lets a call that ends at a caller's own deadline say why.
	leaveGrace = time.Second
	// lastCallerPoll is how often the last caller, whose wait is over, checks whether another has come.
	lastCallerPoll = 100 * time.Millisecond
)

// Caller is one of those who wait for a keyed call.
type Caller struct {
	keys   *Keys
	flight *flight
	intent *Intent
}

// Wait returns the call's result. It fails if the caller's own wait or deadline
// ends while the call goes on for others, or as a ticket. The last to leave cancels
// the call and takes its result, so that a server cannot slip through unseen.
func (c *Caller) Wait(ctx context.Context) (Result, *Failure) {
	if failure := c.await(ctx); failure != nil {
		return Result{}, failure
	}
	result := c.flight.result
	if !result.offered {
		return result, nil
	}
	e := c.keys.table.pin(store.ID(c.intent.Key.ID))
	defer c.keys.table.unpin(e)
	return result, c.keys.collect(ctx, e, result.Given.Allocation)
}

// await returns nil once the call is done.
func (c *Caller) await(ctx context.Context) *Failure {
	f := c.flight
	deadline := time.NewTimer(time.Until(c.intent.Terms.Deadline) + leaveGrace)
	defer deadline.Stop()
	inLine := f.inLine
	var waitOver <-chan time.Time
	for {
		select {
		case <-f.done:
			return nil
		case <-inLine:
			if failure := c.leaveTicket(ctx); failure != nil {
				return failure
			}
			inLine = nil
			waitOver = time.After(time.Until(c.intent.Terms.WaitUntil))
			continue
		case <-waitOver:
			if c.leave(false) {
				return stillWaiting(f.waitingFor)
			}
			waitOver = time.After(lastCallerPoll) // the call has this caller's terms, and is about to end
			continue
		case <-ctx.Done():
		case <-deadline.C:
		}
		if c.leave(true) {
			return c.othersGoOn()
		}
		<-f.done
		return nil
	}
}

// leaveTicket returns nil unless the caller wants a ticket, and the call is still waiting.
func (c *Caller) leaveTicket(ctx context.Context) *Failure {
	if c.intent.Ticket == nil {
		return nil
	}
	failure := c.keys.openTicket(ctx, c.intent)
	if failure != nil {
		c.leave(true)
	}
	return failure
}

// leave reports whether the call has other callers. It leaves if so, or if it must.
func (c *Caller) leave(must bool) (others bool) {
	c.keys.flights.mu.Lock()
	defer c.keys.flights.mu.Unlock()
	f := c.flight
	others = len(f.callers) > 1
	if others || must {
		f.setCallers(slices.DeleteFunc(f.callers, func(other *Caller) bool { return other == c }))
	}
	return others
}

func (c *Caller) othersGoOn() *Failure {
	if c.flight.isInLine() {
		return stillWaiting(c.flight.waitingFor)
	}
	return &Failure{Reason: wire.OutcomeUnknown, Detail: "other calls with the key are still waiting for it"}
}

func stillWaiting(reason wire.Reason) *Failure {
	return &Failure{Reason: reason, Detail: "another call with the key is still waiting in line"}
}
