package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

var (
	errWatchStopped = wire.Closed.Status(codes.Unavailable, "the server is stopping").Err()
	errWatchUnread  = status.Errorf(codes.Unavailable, "the client took no update for %v", bodyTimeout)
)

// WithClusterService lets routers ask an in-process allocator what is so in its
// cluster. Give it the *direct.Allocator that the Router has as its local one. A client
// reaches its granted namespaces, and there its own allocations; see also [WithRouters].
func WithClusterService(cluster allocationpb.ClusterServiceServer) Option {
	return option(func(c *config) { c.cluster = cluster })
}

// clusterService applies the server's trust, grants and limits to the cluster's own service.
type clusterService struct{ grpcService }

// streamDesc describes the service with every method as a stream, which is how newGRPCServer needs it.
func (c clusterService) streamDesc() *grpc.ServiceDesc {
	watch := func(_ any, stream grpc.ServerStream) error {
		req := new(allocationpb.WatchRequest)
		if err := stream.RecvMsg(req); err != nil {
			return err
		}
		return c.Watch(stream.Context(), req, func(update *allocationpb.CapacityUpdate) error { return stream.SendMsg(update) })
	}
	return &grpc.ServiceDesc{
		ServiceName: allocationpb.ClusterServiceName,
		Streams: []grpc.StreamDesc{
			{StreamName: "Inspect", Handler: asStream(c.Inspect), ServerStreams: true},
			{StreamName: "GiveBack", Handler: asStream(c.GiveBack), ServerStreams: true},
			{StreamName: "Watch", Handler: watch, ServerStreams: true},
		},
	}
}

func (c clusterService) Inspect(ctx context.Context, req *allocationpb.InspectRequest) (*allocationpb.AllocationStatus, error) {
	ctx, done, err := c.admit(ctx, req.GetAllocation())
	if err != nil {
		return nil, err
	}
	defer done()
	return c.server.config.cluster.Inspect(ctx, req)
}

func (c clusterService) GiveBack(ctx context.Context, req *allocationpb.GiveBackRequest) (*allocationpb.AllocationStatus, error) {
	ctx, done, err := c.admit(ctx, req.GetAllocation())
	if err != nil {
		return nil, err
	}
	defer done()
	return c.server.config.cluster.GiveBack(ctx, req)
}

// admit fills in the allocation's namespace, and counts the call until done is called. Its context has the caller's scope.
func (c clusterService) admit(ctx context.Context, ref *allocationpb.AllocationRef) (_ context.Context, done func(), err error) {
	s := c.server
	if ref == nil {
		return nil, nil, s.invalidRequestError(errors.New("the request names no allocation"))
	}
	ref.Namespace = cmp.Or(ref.GetNamespace(), s.config.namespace)
	client, endCall, err := c.authorize(ctx, ref.GetNamespace())
	if err != nil {
		return nil, nil, err
	}
	release, err := s.admitCall(ref.GetNamespace(), proto.Size(ref))
	if err != nil {
		endCall()
		return nil, nil, err
	}
	return wire.WithScope(ctx, s.config.access.Scope(client)), func() {
		release()
		endCall()
	}, nil
}

func (c clusterService) authorize(ctx context.Context, namespace string) (client string, done func(), err error) {
	client, done, err = c.server.authenticate(ctx, tlsStateOf(ctx), grpcHeaders(ctx))
	if err != nil {
		return "", nil, err
	}
	if err := c.server.config.access.CheckNamespace(client, namespace); err != nil {
		done()
		return "", nil, c.server.forbiddenError(err)
	}
	return client, done, nil
}

// Watch also ends when the server stops, when the client loses its trust, and when it stops reading.
func (c clusterService) Watch(ctx context.Context, req *allocationpb.WatchRequest, send func(*allocationpb.CapacityUpdate) error) error {
	s := c.server
	req.Namespace = cmp.Or(req.GetNamespace(), s.config.namespace)
	client, done, err := c.authorize(ctx, req.GetNamespace())
	if err != nil {
		return err
	}
	defer done()
	release, err := s.admitWatch(client)
	if err != nil {
		return err
	}
	defer release()

	ctx, stop := s.whileTrusted(ctx, client)
	defer stop()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	unregister := context.AfterFunc(s.waitsAllowed, func() { end(errWatchStopped) })
	defer unregister()

	err = s.config.cluster.Watch(ctx, req, func(update *allocationpb.CapacityUpdate) error {
		// On a server of the user's, nothing else tells that the client was shut out.
		_, done, err := c.authorize(ctx, req.GetNamespace())
		if err != nil {
			return err
		}
		done()
		return sendInTime(ctx, send, update)
	})
	if errors.Is(context.Cause(ctx), errShutOut) {
		return s.untrustedError()
	}
	return cmp.Or(context.Cause(ctx), err)
}

// sendInTime leaves a send that is stuck to end with its stream, which is the only way to end it.
func sendInTime(ctx context.Context, send func(*allocationpb.CapacityUpdate) error, update *allocationpb.CapacityUpdate) error {
	sent := make(chan error, 1)
	go func() { sent <- send(update) }()
	select {
	case err := <-sent:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(bodyTimeout):
		return errWatchUnread
	}
}
