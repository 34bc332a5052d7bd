package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// Call is a call that has ended.
type Call struct {
	Namespace string
	// Result is "allocated", or an error's reason in lower case.
	Result   string
	Took     time.Duration
	Waited   time.Duration
	Attempts int
	// Fault is its error, unless it was served or the clusters were full, which is no fault.
	Fault error

	// The rest is set if it was served.
	Cluster, Server string
	Choice          int
	Replayed        bool
}

// StartCall opens the span of a call.
func (t *Telemetry) StartCall(ctx context.Context) (context.Context, trace.Span) {
	return t.tracer.Start(ctx, "allocrouter.Allocate")
}

// EndCall records a call, and ends its span.
func (t *Telemetry) EndCall(ctx context.Context, span trace.Span, call Call) {
	defer span.End()
	if t.calls.Enabled(ctx) {
		t.calls.Record(ctx, call.Took.Seconds(), t.callSeries.get(call.Result, resultAttributes)...)
	}
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(
		namespaceKey.String(call.Namespace),
		resultKey.String(call.Result),
		attribute.Int("allocrouter.attempts", call.Attempts))
	if call.Waited > 0 {
		span.SetAttributes(attribute.Float64("allocrouter.waited_seconds", call.Waited.Seconds()))
	}
	if call.Server != "" {
		span.SetAttributes(
			clusterKey.String(call.Cluster),
			attribute.String("allocrouter.game_server", call.Server),
			attribute.Int("allocrouter.choice", call.Choice),
			attribute.Bool("allocrouter.replayed", call.Replayed))
	}
	if call.Fault != nil {
		span.SetStatus(codes.Error, call.Fault.Error())
	}
}

func resultAttributes(result string) []attribute.KeyValue {
	return []attribute.KeyValue{resultKey.String(result)}
}
