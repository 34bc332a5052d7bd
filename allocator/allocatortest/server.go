package allocatortest

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// server is either of the two ways in which Agones serves gRPC.
type server struct {
	serve       func(net.Listener) error
	drain, stop func()
}

func newServer(c *Cluster) *server {
	if !c.config.sharedPort {
		s := newGRPCServer(c,
			grpc.Creds(credentials.NewTLS(c.certificates.serverConfig())),
			grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Minute, PermitWithoutStream: true}),
			grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: 5 * time.Minute}))
		return &server{serve: s.Serve, drain: s.GracefulStop, stop: s.Stop}
	}
	s := &http.Server{
		Handler:   newGRPCServer(c),
		TLSConfig: c.certificates.serverConfig(),
		ErrorLog:  slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	return &server{
		serve: func(l net.Listener) error { return s.ServeTLS(l, "", "") },
		drain: func() { _ = s.Shutdown(context.Background()) }, // fails only to close the listener twice
		stop:  func() { s.Close() },
	}
}

func newGRPCServer(c *Cluster, opts ...grpc.ServerOption) *grpc.Server {
	service := service{c}
	s := grpc.NewServer(append(opts, grpc.UnaryInterceptor(service.intercept))...)
	allocationpb.RegisterAllocationServiceServer(s, service)
	if !c.config.noHealth && c.version >= healthSince {
		grpc_health_v1.RegisterHealthServer(s, health.NewServer())
	}
	return s
}
