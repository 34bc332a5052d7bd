package keys

import (
	"context"
	"errors"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/native"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

var (
	errSuperseded = errors.New("the key was released, or another router has taken it over")
	errStoreSlow  = errors.New("the store did not answer in the call's time")
)

// KeyLookup says whether an attempt should first look for its key's label.
type KeyLookup int

// The needs, from the least to the greatest.
const (
	// NoLookup is for a key that cannot have a server, and for a call without one.
	NoLookup KeyLookup = iota
	// LookupIfAffordable is for a key that the store may have lost, or may not have been told of yet.
	LookupIfAffordable
	// LookupNeeded is for when there is no store to ask.
	LookupNeeded
	// LookupAfterLoss is for a key that has open attempts.
	LookupAfterLoss
)

// Open records an attempt that is about to leave for site, and returns its labels.
// Unless it fails, Settle must follow.
func (c *Call) Open(ctx context.Context, site native.Site) (agones.Tag, KeyLookup, error) {
	c.listedIn = 0
	c.attempt = Attempt{Place: site.Place, state: sent, keyText: c.intent.KeyText, counted: c.intent.Counted, sentAt: time.Now()}
	if c.intent.Unlabelled || c.intent.Relayed {
		return agones.Tag{}, NoLookup, nil
	}
	c.attempt.Tag = c.newTag(site)
	if !c.intent.Key.IsSet() && c.keys.link.Err() != nil {
		return c.attempt.Tag, NoLookup, nil
	}
	e := c.lockEntry()
	defer e.unlock()
	if c.keys.link.Err() == nil {
		c.list(ctx, e, site)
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
func (c *Call) list(ctx context.Context, e *entry, site native.Site) {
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
	c.attempt.Tag = c.newTag(site)
}

func (c *Call) newTag(site native.Site) agones.Tag {
	tag := agones.NewTag(c.intent.Key, c.intent.Shared)
	tag.Returnable = tag.Shared && site.MayBeNative()
	return tag
}

func (c *Call) keyLookup(e *entry) KeyLookup {
	switch {
	case !c.intent.Key.IsSet():
		return NoLookup
	case len(c.earlier(e)) > 0:
		return LookupAfterLoss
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
		// Once the key has the server, a repeat can be given it although this router dies. So the reuse is noted first.
		c.keys.noteReuse(context.WithoutCancel(ctx), site.Place, answer.Reply, answer.Ended)
		given, err := c.give(ctx, site, answer, choice)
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
	e.onUnlock(search.start)
}
