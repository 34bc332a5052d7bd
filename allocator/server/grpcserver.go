package server

import (
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/tap"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// streamWorkers keep their grown stacks from call to call. A call holds its
// worker while the cluster answers, so there are far more than cores.
const streamWorkers = 64

// newGRPCServer returns the gRPC server behind Serve. Streams that would
// otherwise never end, and so hold up the stop, end with stopping.
func (s *Server) newGRPCServer(stopping context.Context, health grpc_health_v1.HealthServer) (*grpc.Server, error) {
	server := grpc.NewServer(
		grpc.Creds(admitted{insecure.NewCredentials()}),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		grpc.StaticStreamWindowSize(64<<10),
		grpc.StaticConnWindowSize(1<<20),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
			if info.FullMethodName == allocationpb.AllocateMethod {
				return s.expectMessage(ctx, info.Header)
			}
			ctx, cancel := context.WithCancel(ctx)
			forget := context.AfterFunc(stopping, cancel)
			context.AfterFunc(ctx, func() { forget() })
			return ctx, nil
		}),
	)
	// On the wire this is the same unary method. As a stream, its handler runs before the message is read.
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: allocationpb.ServiceName,
		Streams:     []grpc.StreamDesc{{StreamName: "Allocate", Handler: s.serveCall}},
	}, nil)
	grpc_health_v1.RegisterHealthServer(server, health)
	return server, registerReflection(server)
}

// admitted hands gRPC the connection's client, the handshake being over.
type admitted struct {
	credentials.TransportCredentials
}

func (admitted) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if c, ok := raw.(*conn); ok {
		return c, c, nil
	}
	return nil, nil, errors.New("the connection was not admitted")
}
