package keys

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/native"
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Why a server that was allocated did not go to the caller.
var (
	errStillMarked = errors.New("its server has an orphan mark, which could not be cleared")
	errCallerLeft  = errors.New("the reply came after the caller had left")
	errNotKept     = errors.New("the store did not confirm its server, and the cluster could not keep it from a search")
)

// give returns the server for the caller, once no search can take it away.
func (c *Call) give(ctx context.Context, site native.Site, answer agones.Answer, choice int) (*allocationpb.AllocationResponse, error) {
	reply := answer.Reply
	hadMark := agones.HistoryOf(reply).IsMarked()
	if c.attempt.Tag.IsSet() && !site.ClearStaleLabels(ctx, c.attempt.Tag, reply, c.TimeForLookups()) {
		return nil, errStillMarked
	}
	if ctx.Err() != nil {
		return nil, errCallerLeft
	}
	// A lookup of the key leaves no trace, so the search for the attempt that took the room would give it back.
	if answer.Inherited && answer.Outcome == outcome.Recovered && !site.ProtectRoom(ctx, agones.Tag{ID: idOf(reply).attempt}) {
		return nil, errNotKept
	}
	if c.listedIn == 0 { // no other router knows of the attempt
		return reply, c.record(ctx, c.newAllocation(site.Place, choice, reply), answer.Inherited)
	}
	if c.commit(ctx, c.newAllocation(site.Place, choice, reply), answer.Inherited) {
		if ctx.Err() != nil && !c.intent.Key.IsSet() { // the store took the rest of its time, and no repeat can ask for it
			c.listedIn = 0
			return nil, errCallerLeft
		}
		return reply, nil
	}

	// Another router may be searching for the attempt, now or later.
	switch {
	case c.Superseded():
		return nil, errSuperseded
	case c.attempt.Tag.Shared:
		if !site.ProtectRoom(ctx, c.attempt.Tag) {
			return nil, errNotKept
		}
	case hadMark: // the mark that was cleared may have been that router's
		return nil, errNotKept
	default:
		reply = c.keep(ctx, site, c.attempt.Tag, min(c.keys.config.AttemptTimeout, c.Remaining()))
	}
	if reply == nil {
		return nil, errNotKept
	}
	return reply, c.record(ctx, c.newAllocation(site.Place, choice, reply), answer.Inherited)
}

// newAllocation returns nil for a call that has no key.
func (c *Call) newAllocation(place backend.Place, choice int, reply *allocationpb.AllocationResponse) *Allocation {
	if !c.intent.Key.IsSet() {
		return nil
	}
	return newAllocation(place, choice, reply)
}

// commit replaces the attempt with its server in one write. It reports whether
// that proves that no router will ever search for the attempt.
func (c *Call) commit(ctx context.Context, server *Allocation, inherited bool) (proven bool) {
	e := c.lockEntry()
	defer e.unlock()
	id := c.attempt.Tag.ID
	// A write that is cut off may or may not have landed, so this one does not end with its caller.
	err := e.update(context.WithoutCancel(ctx), func(r *record) bool {
		listed := r.find(id)
		if !c.mayHold(r) {
			c.lose(r)
		}
		proven = listed != nil && listed.state == sent && !c.Superseded()
		c.giveIn(r, server)
		return proven
	})
	if err != nil || !proven {
		return false
	}
	e.sending = ""
	c.gave(e, server, inherited)
	return true
}

// keep returns the attempt's server once no search can take it away, or nil.
func (c *Call) keep(ctx context.Context, site native.Site, tag agones.Tag, allowed time.Duration) *allocationpb.AllocationResponse {
	ctx, cancel := context.WithTimeout(ctx, allowed)
	defer cancel()
	if seen := site.Keep(ctx, tag); seen.State == backend.Kept {
		return seen.Server
	}
	return nil
}

// protect puts a server out of the reach of every search, before a caller is told of it. what names it in the failure.
func (k *Keys) protect(ctx context.Context, place backend.Place, tag agones.Tag, what string) *Failure {
	ctx, cancel := context.WithTimeout(ctx, k.config.AttemptTimeout)
	defer cancel()
	if !k.siteAt(place, nil).Protect(ctx, tag) {
		return &Failure{Reason: wire.Unavailable, Headline: what + " cannot be handed over", Detail: errNotKept.Error()}
	}
	return nil
}

// record settles an attempt whose server no search can take away, and gives that
// server to the key, if there is one. It fails if the key has got another meanwhile, or was released.
func (c *Call) record(ctx context.Context, server *Allocation, inherited bool) error {
	if server == nil && c.listedIn == 0 {
		return nil
	}
	e := c.lockEntry()
	defer e.unlock()
	id := c.attempt.Tag.ID
	isLost := false
	e.apply(context.WithoutCancel(ctx), func(r *record) bool {
		hasAnother := server != nil && r.server != nil && r.server.id.name != server.id.name
		isLost = hasAnother || r.canceled == c.id
		c.giveIn(r, server)
		return !isLost
	})
	if isLost {
		c.lose(&e.record)
		return errSuperseded
	}
	e.dropSearch(id)
	if e.dirty && e.record.offeredBy != id {
		e.settle(id)
	}
	e.sending = ""
	c.gave(e, server, inherited)
	return nil
}

// giveIn replaces the attempt with its server. A ticket's server is only offered, until a caller collects it.
func (c *Call) giveIn(r *record, server *Allocation) {
	r.remove(c.attempt.Tag.ID)
	if r.ticket == nil && c.ticket == nil {
		r.give(server, c.intent.Key.Label)
		return
	}
	r.owner = c.keys.config.Owner
	r.askedAt = cmp.Or(r.askedAt, time.Now())
	r.offer(server, c.intent.Key.Label, c.attempt)
}

func (c *Call) gave(e *entry, server *Allocation, inherited bool) {
	c.offered = e.record.state == offered
	c.given = Found{Allocation: server}
	e.call = nil
	e.inherited = inherited
}
