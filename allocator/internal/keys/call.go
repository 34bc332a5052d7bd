package keys

import (
	"context"
	"crypto/rand"
	mathrand "math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Intent is what Keys needs to know of a call. It must not change once Keys has it.
type Intent struct {
	// Key is not set for a call that has none. KeyText is as the caller wrote it.
	Key     agones.Key
	KeyText string
	Arrived time.Time
	Terms   Terms
	// Ticket is set if the caller does not wait itself.
	Ticket *Ticket
	// Shared and Counted describe the request: it may share its server, and it has counter actions.
	Shared, Counted bool
	// Unlabelled is set if this router writes no labels. Relayed is set if an earlier router has, and searches.
	Unlabelled, Relayed bool
	// Options go with the lookups, which may outlast the call.
	Options []grpc.CallOption
}

// Call is one allocation's hold on its record, from Claim until End. It is not safe for concurrent use.
type Call struct {
	keys   *Keys
	intent *Intent
	flight *flight // nil unless it has a key
	// limit is the router's bound on the call, or on its present turn if it waits.
	limit time.Time

	entry *entry // nil until it is needed
	id    uint32
	// The entry's lock guards these. waitingFor and line are set once it stands in line.
	arrived    time.Time
	waitingFor wire.Reason
	line       Line
	ticket     *Ticket

	superseded, canceled atomic.Bool

	// attempt is the one in flight. listedIn is the generation in which it was recorded, or 0.
	attempt  Attempt
	listedIn uint32
	given    Found
	replayed bool
	// offered is set if its server went to a ticket, and must be collected.
	offered bool
}

// Begin returns the Call of an intent that has no key.
func (k *Keys) Begin(intent *Intent) *Call {
	c := &Call{keys: k, intent: intent, id: mathrand.Uint32() | 1, arrived: intent.Arrived}
	c.Restart()
	return c
}

// Restart gives the call the router's whole timeout again, for a turn after waiting.
func (c *Call) Restart() { c.limit = time.Now().Add(c.keys.config.CallTimeout) }

// Terms returns those that suit all the call's present callers.
func (c *Call) Terms() Terms {
	if c.flight == nil {
		return c.intent.Terms
	}
	return *c.flight.terms.Load()
}

// Changed delivers when the call's terms may have changed, or it may be superseded.
func (c *Call) Changed() <-chan struct{} {
	if c.flight == nil {
		return nil
	}
	return c.flight.changed
}

// Limit is the router's own bound on the call.
func (c *Call) Limit() time.Time { return c.limit }

// Remaining is how long until the callers' deadline or the router's limit.
func (c *Call) Remaining() time.Duration {
	return min(time.Until(c.Terms().Deadline), time.Until(c.limit))
}

// TimeForLookups leaves at least half of the call's time for other clusters.
func (c *Call) TimeForLookups() time.Duration {
	return min(c.keys.config.AttemptTimeout, c.Remaining()) / 2
}

// TimeForStore is what an attempt needs beside its answer: a write before it, and one after.
func (c *Call) TimeForStore() time.Duration { return 2 * c.keys.link.Latency() }

// Superseded reports whether the call has lost the key: it was cancelled, or another
// router has taken over, as when this one is paused past its lease. The call must
// then End, and Claim again unless it was cancelled.
func (c *Call) Superseded() bool { return c.superseded.Load() }

// Canceled reports whether the key was released while the call was under way.
func (c *Call) Canceled() bool { return c.canceled.Load() }

// Arrived is when the call came, or the earlier one whose place in line it has. Claim sets it.
func (c *Call) Arrived() time.Time { return c.arrived }

func (c *Call) lockEntry() *entry {
	if c.entry == nil {
		id := store.ID(c.intent.Key.ID)
		if !c.intent.Key.IsSet() {
			_, _ = rand.Read(id[:]) // never fails
		}
		c.entry = c.keys.table.pin(id)
	}
	c.entry.lock()
	return c.entry
}

// hold makes r this call's, unless the key has a server or another router's call has claimed it.
func (c *Call) hold(r *record) (ok bool) {
	if !c.mayHold(r) {
		return false
	}
	c.entry.takeOver(r)
	if !c.intent.Key.IsSet() {
		return true
	}
	r.request = c.intent.Key.Label
	r.callID = c.id
	r.state.apply(claim)
	r.failure = nil
	if r.ticket == nil && c.ticket != nil { // the store has lost it
		r.ticket = c.ticket
		r.askedAt = time.Now()
	}
	if c.waitingFor != "" {
		r.state.apply(wait)
		r.waitingFor = c.waitingFor
		r.arrived = c.arrived
		r.place = c.place()
	}
	return true
}

func (c *Call) mayHold(r *record) bool {
	return r.canceled != c.id && (r.state.isFree() || r.state.hasCall() && c.entry.isOurs(r))
}

// keepHolding is hold for a call that has its claim. It takes in what others have written to r.
func (c *Call) keepHolding(r *record) bool {
	if !c.hold(r) {
		c.lose(r)
		return false
	}
	c.setTicket(r.ticket)
	return true
}

// lose stops a call that may not hold r. Its ticket is then another's matter.
func (c *Call) lose(r *record) {
	c.superseded.Store(true)
	c.setTicket(nil)
	if r.canceled == c.id {
		c.canceled.Store(true)
		c.keys.flights.stop(c.flight)
	}
	signal(c.flight.changed)
}

func (c *Call) setTicket(ticket *Ticket) {
	if (ticket == nil) != (c.ticket == nil) {
		c.keys.flights.setTicket(c.flight, ticket, c.keys.config.CallTimeout)
	}
	c.ticket = ticket
}

func (c *Call) place() int {
	if c.line == nil {
		return 0
	}
	return c.line.Place()
}

// Wait records that the call stands in line, so that the key's other callers need not outwait it.
func (c *Call) Wait(ctx context.Context, reason wire.Reason, line Line) {
	if !c.intent.Key.IsSet() {
		return
	}
	defer c.flight.setInLine(reason)
	e := c.lockEntry()
	defer e.unlock()
	c.waitingFor = reason
	c.line = line
	e.apply(ctx, c.keepHolding)
}

// End lets other calls have the key. failure is why the call got no server. It is
// nil if the call was cut short, and its key then keeps its ticket and its place.
func (c *Call) End(ctx context.Context, failure *Failure) {
	if c.entry == nil {
		return
	}
	e := c.lockEntry()
	if e.call == c {
		e.call = nil
		e.lastFailure = failure
	}
	c.waitingFor = ""
	c.line = nil
	next := e.record.clone()
	dropped := e.mergeClaim(&next)
	if dropped {
		e.set(next)
	}
	mayBeStored := e.copyOf.version != ""
	e.dirty = e.dirty || mayBeStored && (dropped || len(e.settled) > 0)
	if e.dirty && e.save(ctx) != nil {
		signal(c.keys.unwritten)
	}
	e.unlock()
	c.keys.table.unpin(e)
	c.entry = nil
}
