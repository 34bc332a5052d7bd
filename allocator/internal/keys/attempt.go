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
)

// Why an attempt was not sent, or its server did not go to the caller.
var (
	errSuperseded  = errors.New("the key was released, or another router has taken it over")
	errStoreSlow   = errors.New("the store did not answer in the call's time")
	errStillMarked = errors.New("its server has an orphan mark, which could not be cleared")
	errCallerLeft  = errors.New("the reply came after the caller had left")
	errNotKept     = errors.New("the store did not confirm its server, and the cluster could not keep it from a search")
)

// KeyLookup says whether an attempt should first look for its key's label.
type KeyLookup int

// The needs.
const (
	// NoLookup is for a key that cannot have a server, and for a call without one.
	NoLookup KeyLookup = iota
	// LookupIfAffordable is for a key that the store may have lost, or may not have been told of yet.
	LookupIfAffordable
	// LookupNeeded is for a key that has open attempts, or when there is no store to ask.
	LookupNeeded
)

// Open records an attempt that is about to leave for place, and returns its labels.
// Unless it fails, Settle must follow.
func (c *Call) Open(ctx context.Context, place backend.Place) (agones.Tag, KeyLookup, error) {
	c.listedIn = 0
	c.attempt = Attempt{Place: place, state: sent, keyText: c.intent.KeyText, counted: c.intent.Counted, sentAt: time.Now()}
	if c.intent.Unlabelled || c.intent.Relayed {
		return agones.Tag{}, NoLookup, nil
	}
	c.attempt.Tag = agones.NewTag(c.intent.Key, c.intent.Shared)
	if !c.intent.Key.IsSet() && c.keys.link.Err() != nil {
		return c.attempt.Tag, NoLookup, nil
	}
	e := c.lockEntry()
	defer e.unlock()
	if c.keys.link.Err() == nil {
		c.list(ctx, e)
	}
	switch {
	case c.Superseded():
		return agones.Tag{}, NoLookup, errSuperseded
	case ctx.Err() != nil:
		e.settle(c.attempt.Tag.ID)
		return agones.Tag{}, NoLookup, errStoreSlow
	}
	c.attempt.sentAt = time.Now()
	return c.attempt.Tag, c.keyLookup(e), nil
}

// list writes the attempt to the store. A write that fails may yet land, and
// another router would then search for it. So the attempt goes under a new id.
func (c *Call) list(ctx context.Context, e *entry) {
	e.sending = c.attempt.Tag.ID
	err := e.update(ctx, func(r *record) bool {
		r.put(c.attempt)
		return c.keepHolding(r)
	})
	if err == nil && !c.Superseded() {
		c.listedIn = e.record.generation
		return
	}
	e.settle(c.attempt.Tag.ID)
	c.attempt.Tag = agones.NewTag(c.intent.Key, c.intent.Shared)
}

func (c *Call) keyLookup(e *entry) KeyLookup {
	switch {
	case !c.intent.Key.IsSet():
		return NoLookup
	case len(c.earlier(e)) > 0:
		return LookupNeeded
	case e.record.released.name != "" && (c.intent.Shared || c.listedIn != 0): // its label may have outlived that match
		return NoLookup
	case c.listedIn == 0:
		return LookupNeeded
	case !e.storeIsWhole():
		return LookupIfAffordable
	default:
		return NoLookup
	}
}

// Settle sees to it that the attempt's server goes to the caller or to a search,
// and never to both. It returns the answer for the caller.
func (c *Call) Settle(ctx context.Context, site native.Site, answer agones.Answer, choice int) backend.Answer {
	switch {
	case answer.Reply != nil:
		c.attempt.allocatedAt = allocatedAt(answer)
		given, err := c.give(ctx, site, answer, choice)
		c.keys.noteReuse(context.WithoutCancel(ctx), site.Place, answer.Reply, answer.Ended)
		if err != nil {
			c.abandon(ctx, site, answer.Reply, errors.Is(err, errNotKept))
			return backend.Answer{Outcome: outcome.Unknown, Err: err}
		}
		answer.Reply = given
	case answer.Outcome == outcome.Unknown:
		c.abandon(ctx, site, nil, false)
	case c.listedIn != 0:
		e := c.lockEntry()
		defer e.unlock()
		e.settle(c.attempt.Tag.ID)
	}
	return answer.Answer
}

// allocatedAt is zero for a reply that a lookup returned, since that has renewed the time.
func allocatedAt(answer agones.Answer) time.Time {
	if answer.Outcome != outcome.Allocated {
		return time.Time{}
	}
	return agones.HistoryOf(answer.Reply).AllocatedAt()
}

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
	if answer.Inherited && answer.Outcome == outcome.Recovered && !keepRoom(ctx, site, agones.Tag{ID: idOf(reply).attempt}) {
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
		if !keepRoom(ctx, site, c.attempt.Tag) {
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

// keepRoom reports whether no search can give back what the attempt took on a shared server.
func keepRoom(ctx context.Context, site native.Site, tag agones.Tag) bool {
	kept := site.KeepRoom(ctx, tag)
	return !kept.Native || kept.State == backend.Kept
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

// abandon hands the attempt to a search. reply is its reply, if that came.
// inDoubt means that the store may yet give that server to the key.
func (c *Call) abandon(ctx context.Context, site native.Site, reply *allocationpb.AllocationResponse, inDoubt bool) {
	switch {
	case c.intent.Relayed: // the first router searches
		return
	case c.intent.Unlabelled:
		c.keys.report(c.attempt, leftAlone(reply, "labels are off, so it cannot be looked up"))
		return
	}
	c.attempt.state = abandoned
	if inDoubt {
		c.attempt.state = doubtful
		c.listedIn = 0 // a commit that failed may have taken it off the record
	}
	e := c.lockEntry()
	defer e.unlock()
	e.sending = ""
	search := e.addSearch(ctx, c.attempt, site, c.listedIn)
	search.server = reply
	e.dirty = c.keys.link.HasStore()
	e.unstarted = append(e.unstarted, search)
}
