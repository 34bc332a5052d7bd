package server

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// Listeners are the plain TCP ports to serve on. A nil one is off.
type Listeners struct {
	// GRPC and REST may be the same listener. A connection to it then speaks
	// the protocol of its first request.
	GRPC, REST net.Listener
	// Health answers /live and /ready in plain HTTP, and nothing else.
	Health net.Listener
}

// Serve serves until ctx ends. It then turns /ready and gRPC health off, waits
// for the [WithShutdownDelay], finishes the calls in flight and returns nil. It
// closes the listeners, and is called once. It needs [WithTLS] or [WithoutTLS].
//
// The gRPC port also has health checks and reflection.
func (s *Server) Serve(ctx context.Context, on Listeners) error {
	defer closeAll(on.GRPC, on.REST, on.Health)
	api := cmp.Or(on.GRPC, on.REST)
	if api == nil {
		return errors.New("server: there is no listener for gRPC or REST")
	} else if s.config.tls == nil && !s.config.plaintext {
		return errors.New("server: Serve needs WithTLS or WithoutTLS")
	}
	stopping, stop := context.WithCancel(context.Background())
	defer stop()
	checks := health.NewServer()
	checks.SetServingStatus(allocationpb.ServiceName, grpc_health_v1.HealthCheckResponse_SERVING)
	grpcServer, err := s.newGRPCServer(stopping, checks)
	if err != nil {
		return fmt.Errorf("server: %w", err)
	}
	restServer, healthServer := s.newRESTServer(), s.newHTTPServer(http.HandlerFunc(s.serveHealth))
	d := &door{Server: s, open: map[*conn]*list.Element{}, rejections: rate.NewLimiter(rate.Every(10*time.Second), 10)}
	grpcQueue, restQueue := newQueue(api), newQueue(api)

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return unlessStopped(grpcServer.Serve(grpcQueue)) })
	group.Go(func() error { return unlessStopped(restServer.Serve(restQueue)) })
	if on.GRPC == on.REST {
		group.Go(func() error { return d.accept(stopping, api, grpcQueue, restQueue) })
	} else {
		group.Go(func() error { return d.accept(stopping, on.GRPC, grpcQueue, nil) })
		group.Go(func() error { return d.accept(stopping, on.REST, nil, restQueue) })
	}
	if on.Health != nil {
		group.Go(func() error { return unlessStopped(healthServer.Serve(on.Health)) })
	}
	if s.config.tls != nil {
		group.Go(func() error { d.sweep(stopping); return nil })
	}

	<-running.Done()
	s.draining.Store(true)
	checks.Shutdown()
	if ctx.Err() != nil {
		s.config.logger.Info("stopping", "wait", s.config.shutdownDelay.String())
		time.Sleep(s.config.shutdownDelay)
	}
	stop()
	closeAll(on.GRPC, on.REST)
	s.finishCalls(grpcServer, restServer)
	healthServer.Close()
	err = group.Wait()
	d.admitting.Wait()
	return err
}

// finishCalls waits for as long as calls are being routed, which the Router
// bounds, but not for a client that will not take its reply or hang up.
func (s *Server) finishCalls(grpcServer *grpc.Server, restServer *http.Server) {
	var servers sync.WaitGroup
	servers.Go(grpcServer.GracefulStop)
	servers.Go(func() { _ = restServer.Shutdown(context.Background()) })
	done := make(chan struct{})
	go func() { servers.Wait(); close(done) }()
	for quiet := 0; quiet < 5; quiet++ {
		select {
		case <-done:
			return
		case <-time.After(time.Second):
			if s.limits.inFlight() > 0 {
				quiet = 0
			}
		}
	}
	restServer.Close()
	grpcServer.Stop()
	<-done
}

func (s *Server) newHTTPServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler: handler, ReadTimeout: bodyTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(s.config.logger.Handler(), slog.LevelDebug),
	}
}

func (s *Server) newRESTServer() *http.Server {
	server := s.newHTTPServer(s)
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
	server.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10, WriteByteTimeout: bodyTimeout}
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true) // the door has done the TLS
	return server
}

// serveHealth does not ask after the clusters: all replicas would turn unready
// together, and callers would get no error that says why.
func (s *Server) serveHealth(w http.ResponseWriter, r *http.Request) {
	switch path := r.URL.Path; {
	case path == "/ready" && s.draining.Load():
		http.Error(w, "stopping", http.StatusServiceUnavailable)
	case path == "/ready", path == "/live":
		_, _ = io.WriteString(w, "ok\n")
	default:
		http.NotFound(w, r)
	}
}

func unlessStopped(err error) error {
	if errors.Is(err, http.ErrServerClosed) || errors.Is(err, grpc.ErrServerStopped) {
		return nil
	}
	return err
}

func closeAll(listeners ...net.Listener) {
	for _, listener := range listeners {
		if listener != nil {
			listener.Close()
		}
	}
}
