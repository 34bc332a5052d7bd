package main

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const maxWait = 10 * time.Second

// A match holds out for a near region at first, and then takes any that it can play in.
var latencySteps = []allocator.LatencyStep{{Limit: 50 * time.Millisecond, For: 2 * time.Second}, {Limit: maxPing}}

// director turns tickets into matches on game servers.
type director struct {
	router *allocator.Router
	fleet  string
	log    *slog.Logger
}

// run places the matches, fills their empty seats, and returns the tickets that got no server.
func (d *director) run(ctx context.Context, tickets []*ticket) (released []*ticket) {
	matches := formMatches(tickets)
	var placing sync.WaitGroup
	for _, m := range matches {
		placing.Go(func() { d.place(ctx, m) })
	}
	placing.Wait()
	for _, t := range tickets {
		open := slices.IndexFunc(matches, t.canJoin)
		if open >= 0 && t.server == "" && !t.left {
			d.backfill(ctx, matches[open], t)
		}
	}
	return slices.DeleteFunc(slices.Clone(tickets), func(t *ticket) bool { return t.server != "" })
}

// place gets a server for m, and gives it back if more than one player has left meanwhile.
func (d *director) place(ctx context.Context, m *match) {
	name := map[string]string{"match": m.id} // a backfill finds the server by this label
	request := &allocationpb.AllocationRequest{
		GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": d.fleet}}},
		Metadata:            &allocationpb.MetaPatch{Labels: name, Annotations: name},
	}
	latency := allocator.Latency{Label: "region", Steps: latencySteps}
	for _, t := range m.tickets {
		latency.Pings = append(latency.Pings, t.pings)
	}
	var report allocator.Report
	server, err := d.router.Allocate(ctx, request,
		allocator.IdempotencyKey(m.id), allocator.WaitForCapacity(maxWait), allocator.WithinLatency(latency), allocator.ReportTo(&report))
	m.tickets = slices.DeleteFunc(m.tickets, func(t *ticket) bool { return t.left })
	switch {
	case err != nil: // the router has done the retrying, and follows up any reply that was lost
		d.log.Warn("no server", "match", m.id, "error", err)
	case len(m.tickets) < matchSize-1:
		err := d.router.Release(ctx, allocator.ByReply(server))
		d.log.Info("cancelled", "match", m.id, "server", server.GetGameServerName(), "error", err)
	default:
		d.log.Info("assigned", "match", m.id, "server", server.GetGameServerName(), "cluster", report.Cluster, "choice", report.Choice)
		m.cluster = report.Cluster
		m.region = report.Region
		for _, t := range m.tickets {
			t.server = server.GetGameServerName()
		}
	}
}

// backfill tells the match's game server to expect t.
func (d *director) backfill(ctx context.Context, m *match, t *ticket) {
	server, err := d.router.Allocate(ctx, &allocationpb.AllocationRequest{
		GameServerSelectors: []*allocationpb.GameServerSelector{
			{GameServerState: allocationpb.GameServerSelector_ALLOCATED, MatchLabels: map[string]string{"match": m.id}},
		},
		Metadata: &allocationpb.MetaPatch{Annotations: map[string]string{"backfill": t.id}},
	}, allocator.InCluster(m.cluster))
	d.log.Info("backfill", "match", m.id, "ticket", t.id, "error", err)
	if err == nil {
		t.server = server.GetGameServerName()
		m.tickets = append(m.tickets, t)
	}
}
