package server

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/allocrouter/allocrouter/allocator/server/internal/uploads"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// streamWorkers keep their grown stacks from call to call. A call holds its
// worker while the cluster answers, so there are far more than cores.
const streamWorkers = 64

// grpcPortOptions are for the connections that gRPC has to itself, where its own transport serves.
func (s *Server) grpcPortOptions(stopping context.Context) []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.Creds(acceptedCredentials{insecure.NewCredentials(), s}),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(uint32(streamLimit(s.config))),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(1 << 20),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: pingInterval, Timeout: pingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
			return s.beginNativeCall(ctx, stopping, info)
		}),
	}
}

// beginNativeCall runs before gRPC spends a goroutine or a buffer on a call.
func (s *Server) beginNativeCall(ctx, stopping context.Context, info *tap.Info) (_ context.Context, err error) {
	remote, _ := peer.FromContext(ctx)
	conn := remote.AuthInfo.(grpcConn).connection
	ctx, err = s.screenNative(withConnection(ctx, conn), info.FullMethodName, headers{all: info.Header})
	if err != nil {
		return nil, err
	}
	interrupt := func() {} // an uploadStream watches its upload
	if isStandard(info.FullMethodName) {
		ctx, interrupt = cancelAtStop(ctx, stopping)
	}
	var upload *uploads.Upload
	if wire.HasWait(info.Header) {
		upload, err = conn.uploads.BeginWaiting(0, interrupt) // grpcConn counts the headers
	} else {
		upload, err = conn.uploads.Begin(interrupt)
	}
	if err != nil {
		return nil, s.recordRefusal(ctx, "", headers{all: info.Header}, s.uploadError(err))
	}
	upload.EndWith(ctx) // gRPC may run no handler
	return withUpload(ctx, upload), nil
}

// acceptedCredentials hands gRPC a connection whose handshake is already over.
type acceptedCredentials struct {
	credentials.TransportCredentials
	server *Server
}

func (c acceptedCredentials) ServerHandshake(accepted net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn := grpcConn{c.server.newConnection(accepted)}
	return conn, conn, nil
}

// grpcConn counts all that is read from a connection towards its uploads, since
// gRPC shows no message until it is whole. It is also its own credentials.AuthInfo.
type grpcConn struct{ *connection }

func (c grpcConn) Read(p []byte) (int, error) { return countingReader{c.Conn, c.uploads}.Read(p) }

func (grpcConn) AuthType() string { return "allocrouter" }
