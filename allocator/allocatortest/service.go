package allocatortest

import (
	"context"
	"errors"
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

// Agones tries a request maxTries times, and then answers with updateFailedMessage.
const (
	maxTries            = 5
	updateFailedMessage = "could not update the selected GameServer"
)

// service answers Allocate, and keeps that method out of Cluster's API.
type service struct{ *Cluster }

func (s service) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	var interceptor grpc.UnaryServerInterceptor
	switch info.FullMethod {
	case allocationpb.AllocateMethod:
		s.replicaOf(ctx).calls.Add(1)
		interceptor = s.config.interceptor
	case allocationpb.InspectMethod, allocationpb.GiveBackMethod:
		interceptor = s.config.serviceInterceptor
	}
	if interceptor == nil {
		return next(ctx, req)
	}
	return interceptor(ctx, req, info, next)
}

func (s service) Allocate(ctx context.Context, req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, error) {
	result, err := s.answer(ctx, s.version.understood(req))
	hadEffect := result.reply != nil && (result.wasReady || hasActions(req))
	if err := s.holdReply(ctx, hadEffect); err != nil {
		return nil, err
	}
	if err != nil {
		return nil, err
	}
	if result.reply == nil && s.config.noServerCode == codes.OK {
		return &allocationpb.AllocationResponse{}, nil
	}
	if result.reply == nil {
		return nil, status.Error(s.config.noServerCode, wire.NoServerMessage)
	}
	if s.version < replyMetadataSince {
		result.reply.Metadata = nil
	}
	return result.reply, nil
}

// holdReply applies the faults that come between a call's effect and its reply.
func (s service) holdReply(ctx context.Context, hadEffect bool) error {
	lost := hadEffect && s.takeReplyToLose()
	if err := sleep(ctx, time.Duration(s.delay.Load())); err != nil {
		return err
	}
	if c := connOf(ctx); lost && c != nil {
		c.Close()
	}
	return nil
}

// answer returns no reply and no error when no server matches.
func (s service) answer(ctx context.Context, req *allocationpb.AllocationRequest) (allocation, error) {
	if !s.config.endless {
		if err := validate(req); err != nil {
			return allocation{}, status.Errorf(wire.InvalidCode, `GameServerAllocation.allocation.agones.dev "" is invalid: %v`, err)
		}
	}
	if req.GetMultiClusterSetting().GetEnabled() {
		return allocation{}, status.Error(codes.Unknown, wire.NoPolicyMessage)
	}
	replica := s.replicaOf(ctx)
	for i := range maxTries {
		turn, err := s.awaitTurn(ctx, replica)
		if err != nil {
			return allocation{}, err
		}
		result, err := s.allocate(try{req: req, replica: replica, batch: turn.batch, isRetry: i > 0})
		turn.end()
		if err == nil || errors.Is(err, errNoServer) {
			return result, nil
		}
		if errors.Is(err, errConflict) {
			replica.conflicts.Add(1)
		}
		if ctx.Err() != nil {
			return allocation{}, status.FromContextError(ctx.Err()).Err()
		}
	}
	s.ledger.resync(replica)
	return allocation{}, status.Error(codes.Unknown, updateFailedMessage)
}

func (s service) allocate(t try) (allocation, error) {
	t.selectors = selectorsOf(t.req)
	s.scans.Add(int64(len(t.selectors)))
	if s.full.Load() {
		t.selectors = slices.DeleteFunc(slices.Clone(t.selectors), wantsReady)
	}
	switch {
	case s.config.endless && slices.ContainsFunc(t.selectors, wantsReady):
		return allocation{reply: s.invent(t.req), wasReady: true}, nil
	case s.config.endless:
		return allocation{}, errNoServer
	case t.replica.direct.Load():
		return s.ledger.allocateDirectly(t)
	default:
		return s.ledger.allocate(t)
	}
}

func (s service) invent(req *allocationpb.AllocationRequest) *allocationpb.AllocationResponse {
	number := int(s.invented.Add(1))
	gs := GameServer{Labels: maps.Clone(defaultServer.Labels)}.withDefaults(serverName(s.name, number))
	gs.patch(wire.Patch(req))
	return gs.reply(number)
}

func (s service) replicaOf(ctx context.Context) *replica {
	c := connOf(ctx)
	if c == nil {
		return s.replicas[0]
	}
	return c.replica
}

// connOf returns nil if an interceptor has replaced the call's context.
func connOf(ctx context.Context) *conn {
	caller, ok := peer.FromContext(ctx)
	if !ok {
		return nil
	}
	address, _ := caller.LocalAddr.(connAddr)
	return address.conn
}

func sleep(ctx context.Context, d time.Duration) error {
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
