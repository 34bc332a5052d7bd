package keys

import (
	"cmp"
	"context"
	"time"

	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	// While another router allocates for a key, its record is read at pauses that double.
	firstPoll      = 10 * time.Millisecond
	maxPoll        = 100 * time.Millisecond
	maxWaitingPoll = 500 * time.Millisecond
	// doubtfulClaimWait is how long a claim from before a failover is waited for. A
	// store that has lost writes can show one that ended long ago, until its lease runs out.
	doubtfulClaimWait = time.Second
)

// Claim returns once no other router is allocating for the call's key. If the
// key has a server it returns that, and otherwise the call has the key until End.
func (c *Call) Claim(ctx context.Context) (Found, *Failure) {
	if !c.intent.Key.IsSet() {
		return Found{}, nil
	}
	c.superseded.Store(false)
	began := time.Now()
	for pause := firstPoll; ; pause *= 2 {
		seen, mine := c.tryClaim(ctx, time.Since(began))
		switch {
		case mine:
			return Found{}, nil
		case seen.canceled == c.id:
			c.canceled.Store(true)
			return Found{}, &Failure{Reason: wire.Canceled}
		case seen.state.hasServer() && ctx.Err() != nil:
			return Found{}, storeFailure("the key could not be checked in time", ctx.Err())
		case seen.state.hasServer():
			given, failure := c.replay(ctx, seen)
			if failure == nil || failure.Reason != wire.NotFound { // if it was released, the key is free again
				return given, failure
			}
			pause = firstPoll
		case seen.state.isFree():
			return Found{}, storeFailure("the store did not answer in the call's time", ctx.Err())
		default:
			c.id = cmp.Or(seen.callID, c.id) // so that cancelling that call cancels this one too
			pause = min(pause, maxPollIn(seen.state))
			if failure := c.awaitOther(ctx, seen, pause); failure != nil {
				return Found{}, failure
			}
		}
	}
}

func maxPollIn(state keyState) time.Duration {
	if state == waiting {
		return maxWaitingPoll
	}
	return maxPoll
}

// tryClaim returns the record as it is, unless the key is now the call's.
func (c *Call) tryClaim(ctx context.Context, waited time.Duration) (seen record, mine bool) {
	e := c.lockEntry()
	defer e.unlock()
	var err error
	if e.copyOf.version != "" || e.record.state != free { // a new key is the usual case, and its claim needs no read
		err = e.refresh(ctx)
	}
	if err == nil {
		err = e.update(ctx, func(r *record) bool {
			isOthersTicket := r.ticket != nil && r.request != c.intent.Key.Label
			isUnattended := r.lapsed || r.owner == "" || !r.intact && waited >= doubtfulClaimWait
			if r.state.hasCall() && isUnattended && !isOthersTicket {
				r.interrupt()
			}
			mine = c.claim(r)
			return mine
		})
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return record{}, false
	case err != nil: // the call goes on as it does without a store
		e.record.interrupt()
		mine = c.claim(&e.record)
	}
	if mine {
		e.call = c
		e.lastFailure = nil
		c.arrived = cmp.Or(e.record.arrived, c.arrived)
		c.setTicket(e.record.ticket)
	} else {
		c.setTicket(nil) // if it was resumed for one, another router has got that first
	}
	return e.record.clone(), mine
}

// claim is the call's first hold on r. It takes over the place of an equal call that was cut short.
func (c *Call) claim(r *record) bool {
	isRecent := r.ticket != nil || time.Since(r.leftAt) < keepPlaceFor
	if r.state.isFree() && (r.request != c.intent.Key.Label || !isRecent) {
		r.forgetWait()
	}
	r.leftAt = time.Time{}
	return c.hold(r)
}

// replay returns the server that the key already has.
func (c *Call) replay(ctx context.Context, seen record) (Found, *Failure) {
	if seen.state == offered && seen.request != c.intent.Key.Label { // only its own caller may collect it
		return Found{}, differentRequest()
	}
	found, failure := c.keys.check(ctx, c.entry, seen, c.intent.Options)
	if (failure == nil || failure.Reason == wire.Ended) && seen.request != c.intent.Key.Label {
		return Found{}, differentRequest()
	}
	if failure != nil {
		return Found{}, failure
	}
	c.given = found
	c.replayed = true
	return found, nil
}

// awaitOther pauses while another router's call has the key. It fails once this call's own terms are up.
func (c *Call) awaitOther(ctx context.Context, seen record, pause time.Duration) *Failure {
	if seen.request != c.intent.Key.Label {
		return differentRequest()
	}
	failure := &Failure{Reason: wire.OutcomeUnknown, Detail: "another router is still allocating for the key"}
	left := c.Remaining()
	if seen.state == waiting {
		c.flight.setInLine(seen.waitingFor)
		c.Restart()
		failure = stillWaiting(seen.waitingFor)
		left = time.Until(c.Terms().WaitUntil)
	}
	if left <= 0 {
		return failure
	}
	select {
	case <-time.After(min(pause, left)):
		return nil
	case <-ctx.Done():
		return failure
	case <-c.keys.config.Stopping:
		return &Failure{Reason: wire.Closed, Detail: "it stopped while another router's call had the key; try again"}
	}
}
