package telemetry

import (
	"context"
	"net"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

var (
	attemptSpanName = strings.TrimPrefix(allocationpb.AllocateMethod, "/")
	// Built once, since span options allocate even when nothing records.
	clientSpan = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindClient)}
)

// Attempt is an attempt that has ended.
type Attempt struct {
	Cluster              Cluster
	Fleet                Fleet
	Policy, Endpoint, ID string
	Outcome              outcome.Outcome
	Began                time.Time
	Took                 time.Duration
	Err                  error
}

type attemptSeries struct {
	cluster Cluster
	outcome outcome.Outcome
}

func (s attemptSeries) attributes() []attribute.KeyValue {
	return s.cluster.attributes(outcomeKey.String(string(s.outcome)))
}

// StartAttempt opens the span of an attempt, which is nil if the call is not
// sampled. Either way, the context that it returns takes the trace to the cluster.
func (t *Telemetry) StartAttempt(ctx context.Context) (context.Context, trace.Span) {
	// A keyed call may have outlived its first caller's span, so that is not asked whether it records.
	parent := trace.SpanContextFromContext(ctx)
	if !parent.IsValid() {
		return ctx, nil
	}
	var span trace.Span
	if parent.IsSampled() {
		ctx, span = t.tracer.Start(ctx, attemptSpanName, clientSpan...)
	}
	return InjectTrace(ctx), span
}

// EndAttempt records an attempt, and ends its span if it has one.
func (t *Telemetry) EndAttempt(ctx context.Context, span trace.Span, attempt Attempt) {
	t.fleets.countAttempt(attempt.Fleet, attempt.Cluster.Name, endingOf(string(attempt.Outcome)), attempt.Began.Add(attempt.Took))
	if t.attempts.Enabled(ctx) || t.attemptDuration.Enabled(ctx) {
		series := t.attemptSeries.get(attemptSeries{attempt.Cluster, attempt.Outcome}, attemptSeries.attributes)
		t.attempts.Add(ctx, 1, series.add...)
		t.attemptDuration.Record(ctx, attempt.Took.Seconds(), series.record...)
	}
	if span == nil {
		return
	}
	defer span.End()
	span.SetAttributes(
		semconv.RPCSystemNameGRPC,
		semconv.RPCMethod(attemptSpanName),
		clusterKey.String(attempt.Cluster.Name),
		attribute.String("allocrouter.policy", attempt.Policy),
		outcomeKey.String(string(attempt.Outcome)))
	if host, port, err := net.SplitHostPort(attempt.Endpoint); err == nil {
		number, _ := strconv.Atoi(port)
		span.SetAttributes(semconv.ServerAddress(host), semconv.ServerPort(number))
	}
	if attempt.ID != "" {
		span.SetAttributes(attribute.String("allocrouter.attempt", attempt.ID))
	}
	if attempt.Err != nil && attempt.Outcome != outcome.NoCapacity && attempt.Outcome != outcome.Recovered {
		span.SetStatus(codes.Error, attempt.Err.Error())
	}
}
