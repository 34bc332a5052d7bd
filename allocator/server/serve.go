package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/server/internal/acceptor"
)

const (
	// idleSecondsToStop is how long the stop waits for clients once no call is being routed.
	idleSecondsToStop = 5
	// goAwayTime lets clients learn that their connections take no new calls. Neither
	// gRPC nor net/http tells when it has said so.
	goAwayTime = 250 * time.Millisecond
)

// Listeners are the plain TCP ports to serve on. A nil one is off.
type Listeners struct {
	// GRPC and REST may be the same listener. Each request to it is then served
	// by its own protocol. gRPC that comes through a proxy is faster on a listener of its own.
	GRPC, REST net.Listener
	// Health answers /live and /ready in plain HTTP, and nothing else.
	Health net.Listener
}

func (l Listeners) close() {
	for _, listener := range []net.Listener{l.GRPC, l.REST, l.Health} {
		if listener != nil {
			listener.Close()
		}
	}
}

// Serve serves until ctx ends. It then turns /ready and gRPC health off, waits
// for the [WithShutdownDelay], finishes the calls in flight and returns nil. Calls
// that still wait for capacity are told to try again. It closes the listeners, and
// is called once. It needs [WithTLS] or [WithoutTLS].
//
// /ready and gRPC health stay off while every cluster of the Router is
// misconfigured. Once on, they stay on until the stop.
//
// The gRPC port also has health checks and reflection.
func (s *Server) Serve(ctx context.Context, on Listeners) error {
	defer on.close()
	if on.GRPC == nil && on.REST == nil {
		return errors.New("server: there is no listener for gRPC or REST")
	}
	if s.config.access.Trust == nil && !s.config.plaintext {
		return errors.New("server: Serve needs WithTLS or WithoutTLS")
	}
	if trust := s.config.access.Trust; trust != nil && s.config.access.Tokens != nil && trust.TLS().ClientAuth == tls.RequireAnyClientCert {
		return errors.New("server: WithTokens needs credentials with OptionalCertificate or AnyClient")
	}
	stopping, stop := context.WithCancel(context.Background())
	defer stop()
	connections := s.newAcceptor()
	defer connections.Close()
	ports, err := s.newPorts(stopping, connections, on)
	if err != nil {
		return fmt.Errorf("server: %w", err)
	}
	healthServer := s.newHTTPServer(s.readiness)

	group, running := errgroup.WithContext(ctx)
	for _, port := range ports {
		group.Go(func() error { return unlessStopped(port.serve()) })
	}
	if on.Health != nil {
		group.Go(func() error { return unlessStopped(healthServer.Serve(on.Health)) })
	}
	s.readiness.await(running)

	<-running.Done()
	s.readiness.beginStop()
	if ctx.Err() != nil {
		s.config.logger.Info("stopping", "wait", s.config.shutdownDelay.String())
		time.Sleep(s.config.shutdownDelay)
	}
	stop()
	s.finishCalls(ports)
	s.flushCalls()
	healthServer.Close()
	return group.Wait()
}

func (s *Server) newAcceptor() *acceptor.Acceptor {
	config := acceptor.Config{
		MaxConnections:   maxConnections,
		HandshakeTimeout: handshakeTimeout,
		Logger:           s.config.logger,
		Observe:          s.metrics.countConnection,
	}
	if s.config.access.Trust != nil {
		config.Trust = s.config.access.Trust
	}
	if s.config.access.Tokens != nil {
		config.MaxUnproven = maxUnproven
	}
	return acceptor.New(config)
}

// apiPort is a server of an API port, of which a shared one has two. Either way of stopping closes its listener.
type apiPort struct {
	serve          func() error
	stopGracefully func()
	stopNow        func()
}

func (s *Server) newPorts(stopping context.Context, connections *acceptor.Acceptor, on Listeners) ([]apiPort, error) {
	var ports []apiPort
	var forGRPC net.Listener
	if on.GRPC == on.REST {
		overHTTP, err := s.newGRPCServer(s.readiness.grpcHealth)
		if err != nil {
			return nil, err
		}
		var mixed net.Listener
		forGRPC, mixed = connections.ListenShared(on.GRPC, uint32(streamLimit(s.config)))
		ports = append(ports, s.newHTTPPort(mixed, sharedPort{server: s, grpc: overHTTP, stopping: stopping}))
	} else {
		if on.GRPC != nil {
			forGRPC = connections.Listen(on.GRPC, "h2")
		}
		if on.REST != nil {
			ports = append(ports, s.newHTTPPort(connections.Listen(on.REST, "h2", "http/1.1"), s))
		}
	}
	if forGRPC == nil {
		return ports, nil
	}
	native, err := s.newGRPCServer(s.readiness.grpcHealth, s.grpcPortOptions(stopping)...)
	if err != nil {
		return nil, err
	}
	serve := func() error { return native.Serve(forGRPC) }
	return append(ports, apiPort{serve: serve, stopGracefully: native.GracefulStop, stopNow: native.Stop}), nil
}

func (s *Server) newHTTPPort(listener net.Listener, handler http.Handler) apiPort {
	server := s.newHTTPServer(handler)
	server.ConnContext = func(ctx context.Context, accepted net.Conn) context.Context {
		return withConnection(ctx, s.newConnection(accepted))
	}
	server.HTTP2 = &http.HTTP2Config{
		MaxConcurrentStreams:          streamLimit(s.config),
		MaxReadFrameSize:              16 << 10,
		MaxReceiveBufferPerConnection: 256 << 10,
		SendPingTimeout:               pingInterval,
		PingTimeout:                   pingTimeout,
		WriteByteTimeout:              bodyTimeout,
	}
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true) // the acceptor has done the TLS
	return apiPort{
		serve:          func() error { return server.Serve(listener) },
		stopGracefully: func() { _ = server.Shutdown(context.Background()) },
		stopNow:        func() { server.Close() },
	}
}

func (s *Server) newHTTPServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:        handler,
		ReadTimeout:    bodyTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(s.config.logger.Handler(), slog.LevelDebug),
	}
}

// finishCalls waits for as long as calls are being routed, which the Router
// bounds, but not for a client that will not take its reply or hang up.
func (s *Server) finishCalls(ports []apiPort) {
	var servers sync.WaitGroup
	for _, port := range ports {
		servers.Go(port.stopGracefully)
	}
	// Released any sooner, a waiter would try again on the same connection.
	release := time.AfterFunc(goAwayTime, s.StopWaiting)
	defer release.Stop()
	done := make(chan struct{})
	go func() {
		servers.Wait()
		close(done)
	}()
	for idleSeconds := 0; idleSeconds < idleSecondsToStop; idleSeconds++ {
		select {
		case <-done:
			return
		case <-time.After(time.Second):
			if s.slots.inFlight()+s.waiters.inFlight() > 0 {
				idleSeconds = 0
			}
		}
	}
	for _, port := range ports {
		port.stopNow()
	}
	<-done
}

func unlessStopped(err error) error {
	if errors.Is(err, http.ErrServerClosed) || errors.Is(err, grpc.ErrServerStopped) {
		return nil
	}
	return err
}
