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
	stopping := make(chan struct{})
	s := newTransport(c, clusterService{service{c}, stopping})
	drain := s.drain
	s.drain = func() {
		close(stopping) // a Watch would hold it up for ever
		drain()
	}
	return s
}

func newTransport(c *Cluster, services clusterService) *server {
	if !c.config.sharedPort {
		s := newGRPCServer(services,
			grpc.Creds(credentials.NewTLS(c.certificates.serverConfig())),
			grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Minute, PermitWithoutStream: true}),
			grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: 5 * time.Minute}))
		return &server{serve: s.Serve, drain: s.GracefulStop, stop: s.Stop}
	}
	s := &http.Server{
		Handler:   newGRPCServer(services),
		TLSConfig: c.certificates.serverConfig(),
		ErrorLog:  slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	return &server{
		serve: func(l net.Listener) error { return s.ServeTLS(l, "", "") },
		drain: func() { _ = s.Shutdown(context.Background()) }, // fails only to close the listener twice
		stop:  func() { s.Close() },
	}
}

func newGRPCServer(services clusterService, opts ...grpc.ServerOption) *grpc.Server {
	s := grpc.NewServer(append(opts, grpc.UnaryInterceptor(services.intercept))...)
	allocationpb.RegisterAllocationServiceServer(s, services)
	allocationpb.RegisterClusterServiceServer(s, services)
	if !services.config.noHealth && services.version >= healthSince {
		grpc_health_v1.RegisterHealthServer(s, health.NewServer())
	}
	return s
}
