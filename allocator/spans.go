package allocator

import (
	"context"
	"net"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/wire"
)

var (
	attemptSpanName = strings.TrimPrefix(allocationpb.AllocateMethod, "/")
	// Built once, since span options allocate even when nothing records.
	clientSpan = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindClient)}
)

func (t *telemetry) startCall(ctx context.Context, c *call) context.Context {
	ctx, c.span = t.tracer.Start(ctx, "allocrouter.Allocate")
	return ctx
}

func endCallSpan(c *call, result *result) {
	defer c.span.End()
	if !c.span.IsRecording() {
		return
	}
	c.span.SetAttributes(namespaceKey.String(c.query.Namespace), resultKey.String(resultName(result.reason())),
		attribute.Int("allocrouter.attempts", len(result.report.Attempts)))
	switch {
	case result.reply != nil:
		c.span.SetAttributes(clusterKey.String(result.report.Cluster), attribute.String("allocrouter.game_server", result.reply.GetGameServerName()),
			attribute.Int("allocrouter.choice", result.report.Choice), attribute.Bool("allocrouter.replayed", result.report.Replayed))
	case result.reason() != wire.NoCapacity: // being full is not a fault
		c.span.SetStatus(codes.Error, result.failure.Error())
	}
}

// startAttempt returns a nil span if the call is not being recorded. The
// context goes on to the cluster either way.
func (t *telemetry) startAttempt(ctx context.Context, c *call, at stop) (_ context.Context, span trace.Span) {
	// A keyed call may have outlived its first caller's span, so that is not asked whether it records.
	if parent := c.span.SpanContext(); !parent.IsValid() {
		return ctx, nil
	} else if parent.IsSampled() {
		ctx, span = t.tracer.Start(ctx, attemptSpanName, clientSpan...)
		span.SetAttributes(semconv.RPCSystemNameGRPC, semconv.RPCMethod(attemptSpanName),
			clusterKey.String(at.route.policy.Cluster()), attribute.String("allocrouter.policy", at.route.policy.Name))
	}
	propagator := otel.GetTextMapPropagator()
	if len(propagator.Fields()) == 0 {
		propagator = propagation.TraceContext{}
	}
	headers := propagation.MapCarrier{}
	propagator.Inject(ctx, headers)
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	for name, value := range headers {
		outgoing.Set(name, value)
	}
	return metadata.NewOutgoingContext(ctx, outgoing), span
}

func endAttemptSpan(span trace.Span, attempt *Attempt) {
	defer span.End()
	span.SetAttributes(outcomeKey.String(string(attempt.Outcome)))
	if host, port, err := net.SplitHostPort(attempt.Endpoint); err == nil {
		number, _ := strconv.Atoi(port)
		span.SetAttributes(semconv.ServerAddress(host), semconv.ServerPort(number))
	}
	if attempt.ID != "" {
		span.SetAttributes(attribute.String("allocrouter.attempt", attempt.ID))
	}
	if attempt.Err != nil && attempt.Outcome != OutcomeNoCapacity && attempt.Outcome != OutcomeRecovered {
		span.SetStatus(codes.Error, attempt.Err.Error())
	}
}
