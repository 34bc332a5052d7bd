package simulation_test

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// caller asks the router of one slot about one match, and records what it is told.
type caller struct {
	history    *history
	match      *match
	slot       *slot
	options    []grpc.CallOption
	atMostOnce bool
	// Each of these is 0 for a caller who stays.
	deadline, cancelAfter time.Duration
}

func (r *round) newCaller(m *match, s *slot, options ...grpc.CallOption) *caller {
	c := &caller{history: r.history, match: m, slot: s, options: options}
	if m.keyed {
		c.options = append(c.options, allocator.IdempotencyKey(m.name))
	}
	if r.chance(10) {
		c.atMostOnce = true
		c.options = append(c.options, allocator.AtMostOnce())
	}
	switch {
	case r.servesAll():
	case r.chance(10):
		c.cancelAfter = r.upTo(time.Second)
	case r.chance(15):
		c.deadline = r.upTo(3 * time.Second)
	}
	return c
}

func (c *caller) allocate() (server *allocationpb.AllocationResponse) {
	heard := c.ask(allocateCall, func(ctx context.Context, call *call) {
		server, call.err = call.process.Allocate(ctx, c.match.request, append(c.options, allocator.ReportTo(&call.report))...)
		call.server = server.GetGameServerName()
		call.attempt = server.GetMetadata().GetLabels()[attemptLabel]
		call.unconfirmed = call.report.Unconfirmed
	})
	if !heard {
		return nil
	}
	return server
}

func (c *caller) find() {
	c.ask(findCall, func(ctx context.Context, call *call) {
		var found allocator.Allocation
		found, call.err = call.process.Find(ctx, "", c.match.name)
		call.server = found.Server.GetGameServerName()
		call.attempt = found.Server.GetMetadata().GetLabels()[attemptLabel]
		call.unconfirmed = found.Unconfirmed
	})
}

func (c *caller) release(server *allocationpb.AllocationResponse, gotAt time.Time, byKey bool) {
	c.ask(releaseCall, func(ctx context.Context, call *call) {
		if byKey {
			call.err = call.process.Release(ctx, allocator.ByKey("", c.match.name))
			return
		}
		call.server = server.GetGameServerName()
		call.replyAt = gotAt
		call.err = call.process.Release(ctx, allocator.ByReply(server))
	})
}

// ask reports whether the router lived to answer.
func (c *caller) ask(kind callKind, do func(context.Context, *call)) (heard bool) {
	c.slot.current.Load().waitOutPause()
	p := c.slot.current.Load()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if c.cancelAfter > 0 {
		defer time.AfterFunc(c.cancelAfter, cancel).Stop()
	}
	if c.deadline > 0 {
		ctx, cancel = context.WithTimeout(ctx, c.deadline)
		defer cancel()
	}

	record := &call{kind: kind, process: p, atMostOnce: c.atMostOnce}
	record.began = time.Now()
	do(ctx, record)
	record.ended = time.Now()
	record.unheard = p.killed.Load()
	record.withoutStore = p.link != nil && p.link.wasAwaySince(record.began)
	record.foundEnded = c.match.fleet == reusedFleet && errors.Is(record.err, allocator.ErrNotFound)
	c.history.called(c.match, record)
	return !record.unheard
}
