// Package server puts a Router behind Agones' gRPC and REST allocation API, so
// that existing clients work against it unchanged.
//
// To embed it, call [Server.Register] on a gRPC server of yours, or mount the
// [Server] as an http.Handler. Or let [Server.Serve] run the ports, with their
// TLS, limits and graceful stop.
package server

import (
	"cmp"
	"context"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server/internal/uploads"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Server answers allocation requests with a Router. It is safe for concurrent use.
type Server struct {
	router     *allocator.Router
	config     config
	metrics    *metrics
	readiness  *readiness
	propagator propagation.TextMapPropagator
	noCapacity error

	slots                      *slots
	uploads                    *uploads.Tracker
	largeBodies, clientStreams *semaphore.Weighted
}

// New returns a Server for router, which stays the caller's to close.
func New(router *allocator.Router, opts ...Option) (*Server, error) {
	config, err := newConfig(opts)
	if err != nil {
		return nil, fmt.Errorf("server: %w", err)
	}
	s := &Server{
		router:        router,
		config:        config,
		propagator:    otel.GetTextMapPropagator(),
		noCapacity:    wire.NoCapacity.Status(codeOf[config.noCapacityStatus], wire.NoServerMessage).Err(),
		slots:         &slots{namespaceLimit: config.namespaceLimit, totalLimit: config.totalLimit, byNamespace: map[string]int{}},
		uploads:       uploads.NewTracker(uploadLimits(config.totalLimit)),
		largeBodies:   semaphore.NewWeighted(maxLargeBodies),
		clientStreams: semaphore.NewWeighted(maxClientStreams),
	}
	s.readiness = newReadiness(router.Status, config.localCheck, config.logger)
	if len(s.propagator.Fields()) == 0 {
		s.propagator = propagation.TraceContext{}
	}
	s.metrics, err = newMetrics(s)
	if err != nil {
		return nil, fmt.Errorf("server: %w", err)
	}
	return s, nil
}

// allocate is the way of a request, whichever protocol brought it. It returns
// the reply and its headers as name, value pairs, or a gRPC status.
func (s *Server) allocate(
	ctx context.Context, client string, header headers, req *allocationpb.AllocationRequest,
) (*allocationpb.AllocationResponse, []string, error) {
	if err := wire.CheckCounts(req); err != nil { // a gRPC server of the user's has not counted
		return nil, nil, s.invalidRequestError(err)
	}
	options, err := wire.ReadOptions(header)
	if err != nil {
		return nil, nil, s.invalidRequestError(err)
	}
	if options.Keyed {
		options.Key = clientKey(client, options.Key)
	}
	options.LocalOnly = s.isLocalOnly(ctx, req, options)

	req.Namespace = cmp.Or(req.Namespace, s.config.namespace)
	if err := s.authorize(client, req.Namespace); err != nil {
		return nil, nil, err
	}
	cost := s.slots.cost(req)
	if err := s.slots.acquire(req.Namespace, cost); err != nil {
		return nil, nil, s.overloadedError(err)
	}
	defer s.slots.release(req.Namespace, cost)

	var report allocator.Report
	ctx = s.propagator.Extract(ctx, header)
	reply, err := s.router.Allocate(ctx, req, wire.Option{Apply: func(o *wire.Options) { *o = options }}, allocator.ReportTo(&report))
	if err != nil {
		return nil, nil, s.withLocalAdvice(s.asAgones(err), report.Attempts)
	}
	return reply, wire.ReplyHeaders(report.Cluster, report.Choice), nil
}

// clientKey gives each client keys of its own. Its hash is stored on game servers, so the form must not change.
func clientKey(client, key string) string { return fmt.Sprintf("%d:%s%s", len(client), client, key) }

// isLocalOnly reports whether a request is for the local allocator alone, if there is one.
func (s *Server) isLocalOnly(ctx context.Context, req *allocationpb.AllocationRequest, options wire.Options) bool {
	asksForRouting := req.GetMultiClusterSetting().GetEnabled() || len(options.Prefer) > 0 || options.Only
	if asksForRouting {
		return false
	}
	relayed := len(metadata.ValueFromIncomingContext(ctx, wire.ViaHeader)) > 0
	return relayed || !s.config.routeAll
}

// headers returns the values of a request header. It is a propagation.TextMapCarrier to extract from.
type headers func(name string) []string

func (h headers) Get(name string) string {
	if values := h(name); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (h headers) Values(name string) []string { return h(name) }
func (headers) Set(_, _ string)               {}
func (headers) Keys() []string                { return nil }
