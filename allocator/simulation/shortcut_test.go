package simulation_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// connectionHeader ties a request that arrives at a cluster to the connection that it left by.
const connectionHeader = "simulated-connection"

// shortcuts hand requests straight to a fake's handler, since gRPC and TLS are
// most of a long run's cost. A connection's first request still goes through
// it, and so do all while the cluster has a fault that acts on connections.
type shortcuts struct {
	byConnection sync.Map // of *shortcut, by *grpc.ClientConn
	byID         sync.Map // of *shortcut, by the value of connectionHeader
	ids          atomic.Int64
}

type shortcut struct {
	id    string
	entry atomic.Pointer[entrance] // nil until the first request has arrived
}

// entrance is a cluster's end of a connection. Its context says which replica that reaches.
type entrance struct {
	ctx     context.Context
	cluster *cluster
	handle  grpc.UnaryHandler
}

// intercept is the routers' last interceptor.
func (s *shortcuts) intercept(
	ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	if method != allocationpb.AllocateMethod {
		return invoke(ctx, method, req, reply, conn, opts...)
	}
	way := s.of(conn)
	entry := way.entry.Load()
	if entry == nil || entry.cluster.connectionFaults.Load() > 0 || conn.GetState() != connectivity.Ready || ctx.Err() != nil {
		return invoke(metadata.AppendToOutgoingContext(ctx, connectionHeader, way.id), method, req, reply, conn, opts...)
	}
	for _, option := range opts {
		if asked, ok := option.(grpc.PeerCallOption); ok { // by which the router knows that a request was sent
			remote, _ := peer.FromContext(entry.ctx)
			*asked.PeerAddr = *remote
		}
	}
	return entry.call(ctx, req.(*allocationpb.AllocationRequest), reply.(*allocationpb.AllocationResponse))
}

func (s *shortcuts) of(conn *grpc.ClientConn) *shortcut {
	way, known := s.byConnection.Load(conn)
	if !known {
		fresh := &shortcut{id: strconv.FormatInt(s.ids.Add(1), 10)}
		s.byID.Store(fresh.id, fresh)
		way, _ = s.byConnection.LoadOrStore(conn, fresh)
	}
	return way.(*shortcut)
}

// arrived opens the shortcut for the connection of a request, if its router takes shortcuts.
func (s *shortcuts) arrived(ctx context.Context, c *cluster, handle grpc.UnaryHandler) {
	for _, id := range metadata.ValueFromIncomingContext(ctx, connectionHeader) {
		way, _ := s.byID.Load(id)
		way.(*shortcut).entry.CompareAndSwap(nil, &entrance{ctx: context.WithoutCancel(ctx), cluster: c, handle: handle})
	}
}

// call returns when its caller leaves, as gRPC does. The request goes on.
func (e *entrance) call(ctx context.Context, req *allocationpb.AllocationRequest, reply *allocationpb.AllocationResponse) error {
	var answer any
	done := make(chan error, 1)
	go func() {
		growStack()
		var err error
		answer, err = e.cluster.serve(e.ctx, req, e.handle)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	case err := <-done:
		if server, _ := answer.(*allocationpb.AllocationResponse); server != nil {
			reply.GameServerName = server.GetGameServerName()
			reply.Address = server.GetAddress()
			reply.Metadata = server.GetMetadata()
		}
		return err
	}
}

// overConnections makes a fault close the cluster's shortcuts, for as long as it lasts and a little longer.
func (c *cluster) overConnections(f fault) fault {
	return fault{f.name, func(lasts time.Duration) {
		c.connectionFaults.Add(1)
		f.run(lasts)
		time.AfterFunc(200*time.Millisecond, func() { c.connectionFaults.Add(-1) })
	}}
}

// growStack gives a new goroutine its stack in one step, while there is nothing on it to copy.
//
//go:noinline
func growStack() {
	var frame [12 << 10]byte
	runtime.KeepAlive(&frame)
}
