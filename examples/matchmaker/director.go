package main

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	concurrency = 16
	// maxRounds is how many rounds a ticket waits before it is released.
	maxRounds  = 3
	roundPause = 500 * time.Millisecond
)

// director turns tickets into matches on game servers.
type director struct {
	router *allocator.Router
	fleet  string
	log    *slog.Logger

	mu       sync.Mutex
	queue    []ticket
	held     []match           // to be asked for again under the same id
	assigned map[string]string // ticket to game server
	released []ticket          // handed back with no match
}

// run plays rounds until every ticket is assigned or released.
func (d *director) run(ctx context.Context, tickets []ticket) {
	d.queue, d.assigned = tickets, map[string]string{}
	for round := 1; ctx.Err() == nil; round++ {
		if d.round(ctx); round == maxRounds || len(d.queue)+len(d.held) == 0 {
			break
		}
		select {
		case <-time.After(roundPause):
		case <-ctx.Done():
		}
	}
	d.released = append(d.released, d.queue...)
	for _, m := range d.held {
		d.released = append(d.released, m.tickets...)
	}
}

func (d *director) round(ctx context.Context) {
	matches, waiting := formMatches(d.queue)
	matches = append(d.held, matches...)
	d.queue, d.held = waiting, nil

	var group errgroup.Group
	group.SetLimit(concurrency)
	for _, m := range matches {
		group.Go(func() error {
			// Cutting an allocation short can leak its server. The router bounds the call.
			d.place(context.WithoutCancel(ctx), m)
			return nil
		})
	}
	_ = group.Wait()
}

// place gets a server for m, or decides by the kind of error what becomes of its tickets.
func (d *director) place(ctx context.Context, m match) {
	request := &allocationpb.AllocationRequest{
		GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": d.fleet}}},
		Metadata:            &allocationpb.MetaPatch{Annotations: map[string]string{"match": m.id}},
	}
	var report allocator.Report
	server, err := d.router.Allocate(ctx, request,
		allocator.IdempotencyKey(m.id),
		allocator.Prefer(allocator.Preference{Label: "region", Values: playableRegions(m.tickets...), Only: true}),
		allocator.ReportTo(&report))

	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case err == nil:
		d.log.Info("assigned", "match", m.id, "server", server.GetGameServerName(), "cluster", report.Cluster, "choice", report.Choice)
		for _, t := range m.tickets {
			d.assigned[t.id] = server.GetGameServerName()
		}
	case errors.Is(err, allocator.ErrOutcomeUnknown):
		// A server may be waiting for this match, and only the same key finds it.
		d.log.Warn("held", "match", m.id, "error", err)
		d.held = append(d.held, m)
	case errors.Is(err, allocator.ErrNoCapacity), errors.Is(err, allocator.ErrUnavailable):
		// Nothing was allocated, so the players are free to join other matches.
		d.log.Info("requeued", "match", m.id, "error", err)
		d.queue = append(d.queue, m.tickets...)
	default:
		// No policy, an invalid request or a closed router: waiting cannot help.
		d.log.Error("released", "match", m.id, "error", err)
		d.released = append(d.released, m.tickets...)
	}
}
