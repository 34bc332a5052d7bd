package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/controlplane"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// measureKeys gives a replica's CPU for each call in a large fleet. There is no store.
func (m *inProcess) measureKeys(ctx context.Context, out io.Writer) error {
	if m.large == 0 {
		return nil
	}
	if err := m.fleet.grow(ctx, "more", max(0, m.large-m.fleetSize())); err != nil {
		return err
	}
	link, err := m.connectReplicas(ctx, 1, m.kubeconfig)
	if err != nil {
		return err
	}
	defer link.close()
	arrivals := poissonArrivals(m.requests, m.rate, 0)
	measure := func(name string, call func(context.Context, int) error) {
		time.Sleep(m.rest)
		cpu := startCPUTimer(link.servers[0].PID)
		took, failed := send(ctx, arrivals, call)
		fmt.Fprintf(out, "At %d servers, %s: %s of CPU, a median of %s, and %d failed.\n",
			m.large, name, formatCPU([]time.Duration{cpu.perRequest(len(arrivals))}), formatDuration(percentile(took, 50)), len(failed))
	}
	keyed := func(req *allocationpb.AllocationRequest, prefix string) func(context.Context, int) error {
		return func(ctx context.Context, i int) error {
			return link.allocate(allocator.OutgoingContext(ctx, allocator.IdempotencyKey(prefix+strconv.Itoa(i))), i, req)
		}
	}

	if err := m.fleet.reset(ctx, takenLabel); err != nil {
		return err
	}
	measure("an unkeyed call", func(ctx context.Context, i int) error { return link.allocate(ctx, i, m.serverRequest()) })
	if err := m.fleet.reset(ctx, takenLabel); err != nil {
		return err
	}
	measure("a keyed room", keyed(m.roomRequest(), "room-"))
	if err := m.fleet.reset(ctx, takenLabel); err != nil {
		return err
	}
	measure("a keyed call", keyed(m.serverRequest(), "match-"))

	before, err := m.fleet.list(ctx, takenLabel)
	if err != nil || len(before) == 0 {
		return errors.Join(errors.New("there is no server to look up"), err)
	}
	measure("a lookup", func(ctx context.Context, i int) error {
		relayed := metadata.AppendToOutgoingContext(ctx, wire.ViaHeader, "bench") // or the replica would label it as a call of its own
		return link.allocate(relayed, i, lookupOf(before[i%len(before)]))
	})
	after, err := m.fleet.list(ctx, takenLabel)
	unchanged := slices.EqualFunc(before, after, func(a, b controlplane.GameServer) bool { return a.ResourceVersion == b.ResourceVersion })
	fmt.Fprintf(out, "The lookups left every server unchanged: %t.\n", unchanged)
	return err
}

// lookupOf finds a server by its key, as a router does.
func lookupOf(gs controlplane.GameServer) *allocationpb.AllocationRequest {
	const keyLabel = "allocrouter/key"
	return &allocationpb.AllocationRequest{Namespace: gs.Namespace, GameServerSelectors: []*allocationpb.GameServerSelector{{
		GameServerState: allocationpb.GameServerSelector_ALLOCATED,
		MatchLabels:     map[string]string{keyLabel: gs.Labels[keyLabel]},
	}}}
}
