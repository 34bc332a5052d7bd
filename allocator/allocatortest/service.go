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

// Allocate takes a server even for a caller that has left. Agones does so only
// sometimes, but that is the case that a test has to survive.
func (s service) Allocate(ctx context.Context, req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	reply, wasReady, err := s.answer(req)
	hadEffect := wasReady || err == nil && len(req.GetCounters())+len(req.GetLists()) > 0
	lost := hadEffect && s.losesReply()
	if delay := time.Duration(s.delay.Load()); delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		}
	}
	if caller, ok := peer.FromContext(ctx); ok && lost {
		caller.LocalAddr.(linkAddr).link.Close()
	}
	return reply, err
}

func (s service) answer(req *allocationpb.AllocationRequest) (reply *allocationpb.AllocationResponse, wasReady bool, err error) {
	if !s.config.endless {
		if err := validate(req); err != nil {
			return nil, false, status.Errorf(wire.InvalidCode, `GameServerAllocation.allocation.agones.dev "" is invalid: %v`, err)
		}
	}
	if req.GetMultiClusterSetting().GetEnabled() {
		return nil, false, status.Error(codes.Unknown, wire.NoPolicyMessage)
	}
	selectors := wire.Selectors(req)
	if len(selectors) == 0 {
		selectors = anyReady
	}
	if s.full.Load() {
		selectors = slices.DeleteFunc(slices.Clone(selectors), wantsReady)
	}
	if !s.config.endless {
		reply, wasReady = s.ledger.allocate(req, selectors)
	} else if slices.ContainsFunc(selectors, wantsReady) {
		reply, wasReady = s.makeUp(req), true
	}
	if reply == nil {
		return nil, false, status.Error(s.config.noServerCode, wire.NoServerMessage)
	}
	return reply, wasReady, nil
}

func (s service) makeUp(req *allocationpb.AllocationRequest) *allocationpb.AllocationResponse {
	gs := GameServer{Labels: maps.Clone(defaultServer.Labels), Annotations: map[string]string{}}.withDefaults(s.name)
	number := int(s.madeUp.Add(1))
	gs.Name = serverName(gs.Name, number)
	gs.patch(wire.Patch(req))
	return gs.reply(number)
}
