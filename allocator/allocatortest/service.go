package allocatortest

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// service answers Allocate, and keeps that method out of Cluster's API.
type service struct{ *Cluster }

func (s service) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if info.FullMethod != allocationpb.AllocateMethod {
		return next(ctx, req)
	}
	s.calls.Add(1)
	if s.config.interceptor == nil {
		return next(ctx, req)
	}
	return s.config.interceptor(ctx, req, info, next)
}

func (s service) Allocate(ctx context.Context, req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	reply, wasReady, err := s.answer(ctx, req)
	hadEffect := wasReady || err == nil && len(req.GetCounters())+len(req.GetLists()) > 0
	lost := hadEffect && s.losesReply()
	if err := pause(ctx, time.Duration(s.delay.Load())); err != nil {
		return nil, err
	}
	if caller, ok := peer.FromContext(ctx); ok && lost {
		caller.LocalAddr.(linkAddr).link.Close()
	}
	return reply, err
}

func (s service) answer(ctx context.Context, req *allocationpb.AllocationRequest) (reply *allocationpb.AllocationResponse, wasReady bool, err error) {
	if !s.config.endless {
		if err := validate(req); err != nil {
			return nil, false, status.Errorf(wire.InvalidCode, `GameServerAllocation.allocation.agones.dev "" is invalid: %v`, err)
		}
	}
	if req.GetMultiClusterSetting().GetEnabled() {
		return nil, false, status.Error(codes.Unknown, wire.NoPolicyMessage)
	}
	batch, err := s.awaitBatch(ctx)
	if err != nil {
		return nil, false, err
	}
	selectors := wire.Selectors(req)
	if len(selectors) == 0 {
		selectors = anyReady
	}
	if s.full.Load() {
		selectors = slices.DeleteFunc(slices.Clone(selectors), wantsReady)
	}
	if !s.config.endless {
		reply, wasReady = s.ledger.allocate(req, selectors, batch)
	} else if slices.ContainsFunc(selectors, wantsReady) {
		reply, wasReady = s.makeUp(req), true
	}
	if reply == nil {
		return nil, false, status.Error(s.config.noServerCode, wire.NoServerMessage)
	}
	return reply, wasReady, nil
}

// awaitBatch returns the number of the call's batch, when that is due. With no
// batches, a call is numbered as one of its own, and goes ahead even if its
// caller has left: that is the case that a test has to survive.
func (s service) awaitBatch(ctx context.Context) (int64, error) {
	every := s.config.batchEvery
	if every <= 0 {
		return s.turns.Add(1), nil
	}
	age := time.Since(s.started)
	return int64(age/every) + 1, pause(ctx, every-age%every)
}

func pause(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

func (s service) makeUp(req *allocationpb.AllocationRequest) *allocationpb.AllocationResponse {
	gs := GameServer{Labels: maps.Clone(defaultServer.Labels), Annotations: map[string]string{}}.withDefaults(s.name)
	number := int(s.madeUp.Add(1))
	gs.Name = serverName(gs.Name, number)
	gs.patch(wire.Patch(req))
	return gs.reply(number)
}
