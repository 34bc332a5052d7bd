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
	"errors"
	"fmt"
	"math"

	"go.opentelemetry.io/otel/propagation"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
	"github.com/allocrouter/allocrouter/allocator/server/internal/calllog"
	"github.com/allocrouter/allocrouter/allocator/server/internal/uploads"
	"github.com/allocrouter/allocrouter/internal/serverapi"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// Server answers allocation requests with a Router. It is safe for concurrent use.
type Server struct {
	router     *allocator.Router
	config     config
	metrics    *metrics
	calls      *calllog.Log
	readiness  *readiness
	propagator propagation.TextMapPropagator
	noCapacity error

	slots                      *quota[string] // the calls in flight, by namespace
	waiters                    *quota[*connection]
	watches                    *quota[string] // by client
	uploads                    *uploads.Tracker
	largeBodies, clientStreams *semaphore.Weighted
	undecided                  *semaphore.Weighted

	// waitsAllowed ends at StopWaiting.
	waitsAllowed context.Context
	endWaits     context.CancelFunc
}

// New returns a Server for router, which stays the caller's to close.
func New(router *allocator.Router, opts ...Option) (*Server, error) {
	config, err := newConfig(opts)
	if err != nil {
		return nil, fmt.Errorf("server: %w", err)
	}
	noCapacityCode, err := serverapi.NoCapacityCode(config.noCapacityStatus)
	if err != nil {
		return nil, fmt.Errorf("server: %w", err)
	}
	s := &Server{
		router:        router,
		config:        config,
		calls:         calllog.New(config.accessLog, config.logger),
		propagator:    telemetry.Propagator(),
		noCapacity:    wire.NoCapacity.Status(noCapacityCode, wire.NoServerMessage).Err(),
		slots:         newQuota[string](config.namespaceLimit, config.totalLimit, math.MaxInt),
		waiters:       newQuota[*connection](config.maxWaiters, config.maxWaiters, maxWaitingConnections),
		watches:       newQuota[string](maxClientWatches, maxWatches, math.MaxInt),
		uploads:       uploads.NewTracker(uploadLimits(config)),
		largeBodies:   semaphore.NewWeighted(maxLargeBodies),
		clientStreams: semaphore.NewWeighted(maxClientStreams),
		undecided:     semaphore.NewWeighted(maxUndecided),
	}
	s.waitsAllowed, s.endWaits = context.WithCancel(context.Background())
	s.readiness = newReadiness(router.Status, config)
	s.metrics, err = newMetrics(s)
	if err != nil {
		return nil, fmt.Errorf("server: %w", err)
	}
	return s, nil
}

// request is an allocation request as it arrived.
type request struct {
	*allocationpb.AllocationRequest
	// bytes is its size as protobuf.
	bytes int
	// entries counts its selectors, labels and other list or map entries.
	entries int
	// owned is set if no interceptor has seen it, so that nobody will change it.
	owned bool
}

// measure is for a request that a gRPC server of the user's has decoded.
func measure(req *allocationpb.AllocationRequest) request {
	return request{AllocationRequest: req, bytes: proto.Size(req), entries: wire.CountEntries(req)}
}

// allocate is the way of a request, whichever protocol brought it. It returns the
// reply or a gRPC status and, with either, reply headers as name, value pairs.
func (s *Server) allocate(ctx context.Context, from caller, req request) (*allocationpb.AllocationResponse, []string, error) {
	call := beginCall(calllog.Allocate, from.client)
	reply, replyHeaders, err := s.route(ctx, from, req, call)
	noteRequest(call, req.AllocationRequest)
	return reply, replyHeaders, s.endCall(ctx, from.header, call, err)
}

// route checks a request and gives it to the Router, which fills in the record of call.
func (s *Server) route(
	ctx context.Context, from caller, req request, call *calllog.Call,
) (*allocationpb.AllocationResponse, []string, error) {
	if err := wire.CheckCounted(req.AllocationRequest, req.entries); err != nil { // a gRPC server of the user's has not checked
		return nil, nil, s.invalidRequestError(err)
	}
	options, err := s.readOptions(ctx, from, req, call)
	if err != nil {
		return nil, nil, s.invalidRequestError(err)
	}
	req.Namespace = cmp.Or(req.Namespace, s.config.namespace)
	if err := s.config.access.CheckRequest(from.client, req.AllocationRequest, isRelayed(ctx)); err != nil {
		return nil, nil, s.forbiddenError(err)
	}
	mayWait := options.Wait > 0
	size := req.bytes + req.entries*bytesPerEntry
	call.RequestBytes += size
	done, err := s.admit(ctx, from, req.GetNamespace(), size, mayWait)
	if err != nil {
		return nil, nil, err
	}
	defer done()
	if mayWait {
		var stop func()
		ctx, stop = s.whileTrusted(ctx, from.client)
		defer stop()
	}

	report := &call.Report
	ctx = s.propagator.Extract(ctx, from.header)
	if s.config.cluster != nil {
		ctx = wire.WithScope(ctx, s.config.access.Scope(from.client))
	}
	recordTo := wire.RecordTo[allocator.Record]{Record: &call.Record}
	reply, err := s.router.Allocate(ctx, req.AllocationRequest, wire.Option{Apply: func(o *wire.Options) { *o = options }}, recordTo)
	var replyHeaders []string
	if mayWait {
		replyHeaders = waitedHeader(report.Waited)
	}
	if options.WantsReport && !from.header.isHTTP {
		replyHeaders = append(replyHeaders, reportHeader(report)...)
	}
	switch {
	case err == nil:
		served := wire.Served{Cluster: report.Cluster, Choice: report.Choice, Replayed: report.Replayed, Unconfirmed: report.Unconfirmed}
		return reply, append(served.Headers(), replyHeaders...), nil
	case errors.Is(context.Cause(ctx), errShutOut): // if that cut an attempt short, the Router looks for its server
		return nil, nil, s.untrustedError()
	default:
		return nil, replyHeaders, s.asAgones(err)
	}
}

// readOptions returns the options in a request's headers, and those that the server adds.
func (s *Server) readOptions(ctx context.Context, from caller, req request, call *calllog.Call) (wire.Options, error) {
	options, err := from.header.options()
	noteOptions(call, &options)
	if err != nil {
		return options, err
	}
	if options.Keyed {
		options.Key = ScopedKey(s.config.access.KeyScope(from.client), options.Key)
	}
	options.Async = options.Async || options.Keyed && options.Wait > 0 && from.header.prefersAsync()
	options.LocalOnly = s.isLocalOnly(ctx, req.AllocationRequest, options)
	options.StopWaiting = s.waitsAllowed.Done()
	options.RequestBytes = req.bytes
	options.OwnsRequest = req.owned
	return options, nil
}

// isLocalOnly reports whether a request is for the local allocator alone, if there is one.
func (s *Server) isLocalOnly(ctx context.Context, req *allocationpb.AllocationRequest, options wire.Options) bool {
	if req.GetMultiClusterSetting().GetEnabled() || options.ChoosesClusters() {
		return false
	}
	return isRelayed(ctx) || !s.config.routeAll
}

// admit counts a call towards its limit until done is called.
func (s *Server) admit(ctx context.Context, from caller, namespace string, size int, mayWait bool) (done func(), err error) {
	if mayWait {
		return s.admitWaiter(connectionOf(ctx), size+headerBytes(from.header.all))
	}
	return s.admitCall(namespace, size)
}
