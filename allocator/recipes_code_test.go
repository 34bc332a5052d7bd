package allocator_test

// Each part of this file below a "Recipe:" line is a block of docs/recipes.md, word for word.

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator"
	pb "github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// Recipe: request

type director struct{ router *allocator.Router }

// matchRequest takes a Ready server, and labels it with the match's id.
func matchRequest(matchID string) *pb.AllocationRequest {
	return &pb.AllocationRequest{
		GameServerSelectors: []*pb.GameServerSelector{{MatchLabels: map[string]string{"agones.dev/fleet": "arena"}}},
		Metadata:            &pb.MetaPatch{Labels: map[string]string{"match": matchID}},
	}
}

// Recipe: peak

func (d director) place(ctx context.Context, matchID string, pings []map[string]time.Duration) (*pb.AllocationResponse, error) {
	return d.router.Allocate(ctx, matchRequest(matchID),
		allocator.IdempotencyKey(matchID),
		allocator.WaitForCapacity(time.Minute),
		allocator.WithinLatency(allocator.Latency{Label: "region", Pings: pings, Steps: []allocator.LatencyStep{
			{Limit: 50 * time.Millisecond, For: 10 * time.Second},
			{Limit: 100 * time.Millisecond},
		}}))
}

// Recipe: backfill

func (d director) backfill(ctx context.Context, cluster, matchID, partyID string, party []string) (*pb.AllocationResponse, error) {
	return d.router.Allocate(ctx, &pb.AllocationRequest{
		GameServerSelectors: []*pb.GameServerSelector{{
			GameServerState: pb.GameServerSelector_ALLOCATED,
			MatchLabels:     map[string]string{"match": matchID},
			Lists:           map[string]*pb.ListSelector{"players": {MinAvailable: int64(len(party))}},
		}},
		Lists: map[string]*pb.ListAction{"players": {AddValues: party}},
	}, allocator.IdempotencyKey(matchID+"/"+partyID), allocator.InCluster(cluster), allocator.WaitForCapacity(5*time.Second))
}

// Recipe: rooms

func (d director) takeRoom(ctx context.Context, matchID string) (*pb.AllocationResponse, error) {
	fleet := map[string]string{"agones.dev/fleet": "arena"}
	hasRoom := map[string]*pb.CounterSelector{"rooms": {MinAvailable: 1}}
	return d.router.Allocate(ctx, &pb.AllocationRequest{
		GameServerSelectors: []*pb.GameServerSelector{
			{MatchLabels: fleet, Counters: hasRoom, GameServerState: pb.GameServerSelector_ALLOCATED},
			{MatchLabels: fleet, Counters: hasRoom, GameServerState: pb.GameServerSelector_READY},
		},
		Counters: map[string]*pb.CounterAction{"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)}},
	}, allocator.IdempotencyKey(matchID))
}

// Recipe: rollout

func (d director) placeOnVersion(ctx context.Context, matchID, version string) (*pb.AllocationResponse, error) {
	request := matchRequest(matchID)
	request.GameServerSelectors[0].MatchLabels["version"] = version
	return d.router.Allocate(ctx, request, allocator.IdempotencyKey(matchID))
}

// Recipe: deadlines

func (d director) placeWithin(ctx context.Context, matchID string, wait time.Duration) (*pb.AllocationResponse, error) {
	const attemptTimeout = 10 * time.Second // the first argument of WithTimeouts
	ctx, cancel := context.WithTimeout(ctx, wait+attemptTimeout)
	defer cancel()
	return d.router.Allocate(ctx, matchRequest(matchID), allocator.IdempotencyKey(matchID), allocator.WaitForCapacity(wait))
}

// Recipe: cancel

func (d director) cancel(ctx context.Context, key string) error {
	err := d.router.Release(ctx, allocator.ByKey("default", key))
	if errors.Is(err, allocator.ErrNotFound) { // it has no server, has ended, or was given back already
		return nil
	}
	return err
}

// Recipe: crash

// serverFor returns the match's server, or a new one if that has ended.
func (d director) serverFor(ctx context.Context, matchID string) (*pb.AllocationResponse, error) {
	server, err := d.router.Allocate(ctx, matchRequest(matchID), allocator.IdempotencyKey(matchID))
	if !errors.Is(err, allocator.ErrEnded) {
		return server, err
	}
	if err := d.cancel(ctx, matchID); err != nil {
		return nil, err
	}
	return d.router.Allocate(ctx, matchRequest(matchID), allocator.IdempotencyKey(matchID))
}

// Recipe: restart

// resume returns nil for a match that has no server yet. over is set for one that has ended.
func (d director) resume(ctx context.Context, matchID string) (server *pb.AllocationResponse, over bool, err error) {
	found, err := d.router.Find(ctx, "default", matchID)
	switch {
	case errors.Is(err, allocator.ErrNotFound), errors.Is(err, allocator.ErrPending):
		return nil, false, nil
	case errors.Is(err, allocator.ErrEnded):
		return nil, true, nil
	default:
		return found.Server, false, err
	}
}
