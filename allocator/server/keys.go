package server

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server/internal/calllog"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// find returns the game server of one of the caller's keys, or a gRPC status.
func (s *Server) find(ctx context.Context, from caller, req *allocationpb.KeyRequest) (*allocationpb.FindResponse, error) {
	key, done, err := s.admitKey(from, req)
	if err != nil {
		return nil, s.endCall(ctx, from.header, s.beginKeyCall(calllog.Find, from, req), err)
	}
	defer done()
	found, err := s.router.Find(s.propagator.Extract(ctx, from.header), key.namespace, key.name)
	if err != nil {
		return nil, s.asAgones(err)
	}
	return &allocationpb.FindResponse{
		Server: found.Server, Cluster: found.Cluster, TargetNamespace: found.TargetNamespace, Unconfirmed: found.Unconfirmed,
	}, nil
}

// release gives back the game server of one of the caller's keys, or returns a gRPC status.
func (s *Server) release(ctx context.Context, from caller, req *allocationpb.KeyRequest) (*allocationpb.ReleaseResponse, error) {
	call := s.beginKeyCall(calllog.Release, from, req)
	ref, done, err := s.admitRelease(from, req)
	if err != nil {
		return nil, s.endCall(ctx, from.header, call, err)
	}
	defer done()
	ctx = wire.WithRecord(s.propagator.Extract(ctx, from.header), &call.Record)
	if req.GetReply() != nil && s.config.cluster != nil {
		ctx = wire.WithScope(ctx, s.config.access.Scope(from.client))
	}
	err = s.router.Release(ctx, ref)
	err = s.endCall(ctx, from.header, call, err)
	if err != nil {
		return nil, s.asAgones(err)
	}
	return &allocationpb.ReleaseResponse{}, nil
}

// admitRelease is admitKey for a release, which may name its server by a reply. A reply has no namespace.
// It is its own proof, since it releases nothing without the random id of the attempt that got it.
func (s *Server) admitRelease(from caller, req *allocationpb.KeyRequest) (ref allocator.ServerRef, done func(), err error) {
	if req.GetReply() == nil {
		key, done, err := s.admitKey(from, req)
		return allocator.ByKey(key.namespace, key.name), done, err
	}
	if req.GetKey() != "" || len(req.GetBinaryKey()) > 0 {
		return ref, nil, s.invalidRequestError(errors.New("give a key or a reply, not both"))
	}
	if err := s.config.access.CheckGranted(from.client); err != nil {
		return ref, nil, s.forbiddenError(err)
	}
	done, err = s.admitCall(s.config.namespace, proto.Size(req))
	return allocator.ByReply(req.GetReply()), done, err
}

// routerKey is a client's key as the Router knows it.
type routerKey struct{ namespace, name string }

// admitKey applies the grants and the limits of an allocation. Call done when the call has ended.
func (s *Server) admitKey(from caller, req *allocationpb.KeyRequest) (key routerKey, done func(), err error) {
	if req.GetKey() != "" && len(req.GetBinaryKey()) > 0 {
		return key, nil, s.invalidRequestError(errors.New("give key or binary_key, not both"))
	}
	key.namespace = cmp.Or(req.GetNamespace(), s.config.namespace)
	key.name = ScopedKey(s.config.access.KeyScope(from.client), cmp.Or(req.GetKey(), string(req.GetBinaryKey())))
	if err := s.config.access.CheckNamespace(from.client, key.namespace); err != nil {
		return key, nil, s.forbiddenError(err)
	}
	done, err = s.admitCall(key.namespace, proto.Size(req))
	return key, done, err
}
