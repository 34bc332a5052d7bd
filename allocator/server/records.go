package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/server/internal/calllog"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// flushTimeout is how long the stop waits for a slow access log.
const flushTimeout = 2 * time.Second

// WithAccessLog has a line of JSON written to w for each allocation, release and
// refused request, from one goroutine. No call waits for w: lines that it cannot
// keep up with are dropped and counted. Without this option, failed calls are
// logged at a limited rate.
func WithAccessLog(w io.Writer) Option { return option(func(c *config) { c.accessLog = w }) }

// refusedError is the answer to a request that never reached the Router. endCall records it and returns
// its plain status, so an error of this type is always one that has yet to be recorded.
type refusedError struct {
	why    refusal
	answer *status.Status
}

func (e *refusedError) Error() string              { return e.answer.Err().Error() }
func (e *refusedError) GRPCStatus() *status.Status { return e.answer }

func beginCall(operation calllog.Operation, client string) *calllog.Call {
	return &calllog.Call{Operation: operation, Record: allocator.Record{Began: time.Now(), Client: client}}
}

func (s *Server) beginKeyCall(operation calllog.Operation, from caller, req *allocationpb.KeyRequest) *calllog.Call {
	call := beginCall(operation, from.client)
	call.Key = cmp.Or(req.GetKey(), string(req.GetBinaryKey()))
	call.Namespace = cmp.Or(req.GetNamespace(), s.config.namespace)
	call.RequestBytes = len(call.Key) + len(call.Namespace)
	return call
}

// noteOptions keeps the key as the client wrote it.
func noteOptions(call *calllog.Call, options *wire.Options) {
	call.Key = options.Key
	call.RequestBytes += len(options.Key) + len(options.Label) + len(options.Cluster)
	for _, value := range options.Prefer {
		call.RequestBytes += len(value) + bytesPerEntry
	}
	if options.Latency != nil {
		call.RequestBytes += len(options.Latency.Label)
		for region := range options.Latency.Worst {
			call.RequestBytes += len(region) + bytesPerEntry
		}
	}
}

// noteRequest adds what the Router leaves out of a request that it has not read.
func noteRequest(call *calllog.Call, req *allocationpb.AllocationRequest) {
	call.Read = true
	call.Namespace = cmp.Or(call.Namespace, req.GetNamespace())
	if call.Selectors == nil {
		call.Selectors = wire.Selectors(req)
	}
}

// endCall records a call whose answer is err. It returns err in a form that is not recorded again.
func (s *Server) endCall(ctx context.Context, header headers, call *calllog.Call, err error) error {
	refused, isRefused := errors.AsType[*refusedError](err)
	if isRefused {
		err = refused.answer.Err()
		call.Result = string(refused.why)
		call.Refused = true
		call.Err = err
	}
	if call.Result == "" { // a closed Router reads no option
		call.Result = strings.ToLower(string(wire.ReasonOf(status.Convert(err))))
		call.Err = err
	}
	if isRefused && !call.TraceID.IsValid() {
		call.TraceID = trace.SpanContextFromContext(s.propagator.Extract(ctx, header)).TraceID()
	}
	call.Duration = time.Since(call.Began)
	s.calls.Add(call)
	return err
}

// recordRefusal records err if it is a refusal that nothing has recorded yet, as of a request that could not be read.
func (s *Server) recordRefusal(ctx context.Context, client string, header headers, err error) error {
	if _, isRefused := errors.AsType[*refusedError](err); !isRefused {
		return err
	}
	call := beginCall("", cmp.Or(client, clientOf(ctx)))
	options, _ := header.options() // the key is read first
	call.Key = options.Key
	return s.endCall(ctx, header, call, err)
}

// recordRESTRefusal is recordRefusal for an HTTP request.
func (s *Server) recordRESTRefusal(r *http.Request, client string, err error) error {
	if err == nil {
		return nil
	}
	return s.recordRefusal(r.Context(), client, restHeaders(r.Header), err)
}

// recordGRPCRefusal is recordRefusal for a gRPC call on one of Serve's ports.
func (s *Server) recordGRPCRefusal(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return s.recordRefusal(ctx, "", grpcHeaders(ctx), err)
}

// clientOf is empty for an embedded Server, and for a client that is no longer trusted.
func clientOf(ctx context.Context) string {
	conn := connectionOf(ctx)
	if conn == nil {
		return ""
	}
	client, trusted := conn.BeginCall()
	if trusted {
		conn.EndCall()
	}
	return client
}

func (s *Server) flushCalls() {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	s.calls.Flush(ctx)
}
