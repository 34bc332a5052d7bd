package plan

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/direct/internal/gameserver"
)

// A server's sidecar loses every write that races with one of ours, and tries
// again only after 500 ms. So a run of writes to one server is broken by gaps.
const (
	maxRun = 16
	gap    = 50 * time.Millisecond
)

// ErrLost means that a claim no longer fits its server. Nothing was written for it.
var ErrLost = errors.New("the server has changed")

// Change is what a claim does to its server.
type Change interface {
	// Apply returns the server with the change, s itself if there is nothing to
	// write, or nil if the change does not fit s. It must not alter s.
	Apply(s *gameserver.Server) *gameserver.Server
}

// Claim is a place in the line of writes to one server. Its owner must call End.
type Claim struct {
	// Key names the server.
	Key gameserver.Key

	plan   *Plan
	slot   *slot
	change Change
	// turn is closed when the claim is first in line, or lost.
	turn chan struct{}
	// ended is closed by End.
	ended chan struct{}

	// The plan's lock guards the rest.

	lost bool
	// opens means that it chose a Ready server by rank, when rivals had made that many moves.
	opens bool
	moves int
	// writing is what the latest write makes of the server, and stored whether that has been seen.
	writing *gameserver.Server
	stored  bool
}

// Claim claims the server with that name. It returns nil if the plan has none.
func (p *Plan) Claim(key gameserver.Key, change Change) *Claim {
	p.mu.Lock()
	defer p.mu.Unlock()
	if sl := p.slots[key]; sl != nil {
		return p.claim(sl, change)
	}
	return nil
}

func (p *Plan) claim(sl *slot, change Change) *Claim {
	c := &Claim{Key: sl.stored.Key, plan: p, slot: sl, change: change, turn: make(chan struct{}), ended: make(chan struct{})}
	sl.claims = append(sl.claims, c)
	if len(sl.claims) == 1 {
		p.claimed++
		close(c.turn)
	}
	if next := c.apply(sl.planned); next != nil {
		p.setPlanned(sl, next)
	}
	return c
}

func (c *Claim) is(other *Claim) bool { return c == other }

func (c *Claim) apply(s *gameserver.Server) *gameserver.Server {
	if s == nil {
		return nil
	}
	return c.change.Apply(s)
}

// Wait returns nil when it is the claim's turn to write.
func (c *Claim) Wait(ctx context.Context) error {
	select {
	case <-c.turn:
	case <-ctx.Done():
		return ctx.Err()
	}
	pause, err := c.beginTurn()
	if pause == 0 {
		return err
	}
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Claim) beginTurn() (pause time.Duration, err error) {
	c.plan.mu.Lock()
	defer c.plan.mu.Unlock()
	if c.lost {
		return 0, ErrLost
	}
	sl := c.slot
	if quiet := time.Since(sl.lastTurn); quiet >= gap || sl.run >= maxRun {
		pause = max(0, gap-quiet)
		sl.run = 0
	}
	return pause, nil
}

// Next returns the stored server and what the claim makes of it, or ErrLost. They are the same if there is nothing to write.
func (c *Claim) Next() (from, to *gameserver.Server, err error) {
	c.plan.mu.Lock()
	defer c.plan.mu.Unlock()
	if c.plan.rivals.hasLeft(c) {
		return nil, nil, ErrLost
	}
	from = c.slot.stored
	to = c.apply(from)
	if to == nil {
		return nil, nil, ErrLost
	}
	if to != from {
		c.writing = to
	}
	return from, to, nil
}

// IsNewerThan reports whether the plan has heard of the server since that version.
func (c *Claim) IsNewerThan(version uint64) bool {
	c.plan.mu.Lock()
	defer c.plan.mu.Unlock()
	return c.slot.stored == nil || c.slot.stored.Version > version
}

// Observe takes the server as a write or a read returned it. nil means that it does not exist.
func (c *Claim) Observe(s *gameserver.Server) {
	c.plan.mu.Lock()
	defer c.plan.mu.Unlock()
	switch sl := c.slot; {
	case sl.stored == nil: // its deletion overtook this answer
	case s == nil || s.UID != sl.stored.UID:
		c.plan.remove(sl)
	case s.Version > sl.stored.Version:
		c.plan.update(sl, s)
	}
}

// End gives up the claim's place.
func (c *Claim) End() {
	p, sl := c.plan, c.slot
	p.mu.Lock()
	defer p.mu.Unlock()
	close(c.ended)
	if c.lost {
		return
	}
	wasFirst := sl.claims[0] == c
	sl.claims = slices.DeleteFunc(sl.claims, c.is)
	if c.writing != nil {
		sl.run++
		sl.lastTurn = time.Now()
	}
	if len(sl.claims) == 0 {
		sl.claims = nil
		p.claimed--
	} else if wasFirst {
		close(sl.claims[0].turn)
	}
	if !c.stored || sl.claims == nil {
		planned := sl.planned
		p.replan(sl)
		if !c.stored { // others may have been refused what it did not take
			p.tally.Announce(planned, sl.planned)
		}
	}
}
