// Package server puts a Router behind Agones' gRPC and REST allocation API, so
// that existing clients work against it unchanged.
//
// To embed it, call [Server.Register] on a gRPC server of yours, or mount the
// [Server] as an http.Handler. Or let [Server.Serve] run the ports, with their
// TLS, limits and graceful stop.
package server

import (
	"context"
	"fmt"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc/codes"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Server answers allocation requests with a Router. It is safe for concurrent use.
type Server struct {
	router     *allocator.Router
	config     config
	limits     limits
	metrics    *metrics
	propagator propagation.TextMapPropagator
	noCapacity error
	draining   atomic.Bool
}

// New returns a Server for router, which stays the caller's to close.
func New(router *allocator.Router, opts ...Option) (*Server, error) {
	config, err := newConfig(opts)
	if err != nil {
		return nil, fmt.Errorf("server: %w", err)
	}
	s := &Server{
		router: router, config: config, propagator: otel.GetTextMapPropagator(),
		limits:     limits{each: config.namespaceLimit, total: config.totalLimit, held: map[string]int{}},
		noCapacity: wire.NoCapacity.Status(codeOf[config.noCapacityStatus], wire.NoServerMessage).Err(),
	}
	if len(s.propagator.Fields()) == 0 {
		s.propagator = propagation.TraceContext{}
	}
	if s.metrics, err = newMetrics(s); err != nil {
		return nil, fmt.Errorf("server: %w", err)
	}
	return s, nil
}

// allocate is the way of a request, whichever protocol brought it. It returns
// the reply and its headers as name, value pairs, or a gRPC status.
func (s *Server) allocate(ctx context.Context, client string, header headers, req *allocationpb.AllocationRequest) (*allocationpb.AllocationResponse, []string, error) {
	options, err := wire.ReadOptions(header)
	if err != nil {
		return nil, nil, s.invalid(err)
	}
	if options.Keyed {
		options.Key = fmt.Sprintf("%d:%s%s", len(client), client, options.Key)
	}
	options.LocalOnly = !req.GetMultiClusterSetting().GetEnabled() && len(options.Prefer) == 0 && !options.Only

	if req.Namespace == "" {
		req.Namespace = s.config.namespace
	}
	if err := s.authorize(client, req.Namespace); err != nil {
		return nil, nil, s.refuse(forbidden, "", codes.PermissionDenied, err.Error())
	}
	cost := s.limits.cost(req)
	if err := s.limits.acquire(req.Namespace, cost); err != nil {
		return nil, nil, s.overloaded(err)
	}
	defer s.limits.release(req.Namespace, cost)

	var report allocator.Report
	reply, err := s.router.Allocate(s.propagator.Extract(ctx, header), req,
		wire.Option{Apply: func(o *wire.Options) { *o = options }}, allocator.ReportTo(&report))
	if err != nil {
		return nil, nil, s.asAgones(err)
	}
	return reply, wire.ReplyHeaders(report.Cluster, report.Choice), nil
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
