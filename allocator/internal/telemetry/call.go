package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// Call is a call to Allocate that has ended.
type Call struct {
	Fleet Fleet
	// Result is "allocated", or an error's reason in lower case.
	Result string
	Began  time.Time
	Took   time.Duration
}

// Facts is what a span says of a call or a release. Its users' text is already bounded.
type Facts struct {
	Namespace, Result                  string
	Client, Key, Selectors, Preference string
	Waited                             time.Duration
	Attempts                           int
	PassedOver                         []string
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

// StartRelease opens the span of a release.
func (t *Telemetry) StartRelease(ctx context.Context) (context.Context, trace.Span) {
	return t.tracer.Start(ctx, "allocrouter.Release")
}

// CountCall counts a call.
func (t *Telemetry) CountCall(ctx context.Context, call Call) {
	t.fleets.countCall(call.Fleet, endingOf(call.Result), call.Began.Add(call.Took))
	if t.calls.Enabled(ctx) || t.callDuration.Enabled(ctx) {
		series := t.resultSeries.get(call.Result, resultAttributes)
		t.calls.Add(ctx, 1, series.add...)
		t.callDuration.Record(ctx, call.Took.Seconds(), series.record...)
	}
}

// CountRelease counts a release by its result.
func (t *Telemetry) CountRelease(ctx context.Context, result string) {
	t.releases.Add(ctx, 1, t.resultSeries.get(result, resultAttributes).add...)
}

// Describe puts facts on a span.
func Describe(span trace.Span, facts Facts) {
	span.SetAttributes(
		namespaceKey.String(facts.Namespace),
		resultKey.String(facts.Result),
		attribute.Int("allocrouter.attempts", facts.Attempts))
	setText := func(key attribute.Key, text string) {
		if text != "" {
			span.SetAttributes(key.String(text))
		}
	}
	setText("allocrouter.client", facts.Client)
	setText("allocrouter.key", facts.Key)
	setText("allocrouter.selectors", facts.Selectors)
	setText("allocrouter.preference", facts.Preference)
	setText("allocrouter.game_server", facts.Server)
	if facts.Waited > 0 {
		span.SetAttributes(attribute.Float64("allocrouter.waited_seconds", facts.Waited.Seconds()))
	}
	if len(facts.PassedOver) > 0 {
		span.SetAttributes(attribute.StringSlice("allocrouter.passed_over", facts.PassedOver))
	}
	if facts.Cluster != "" {
		span.SetAttributes(
			clusterKey.String(facts.Cluster),
			attribute.Int("allocrouter.choice", facts.Choice),
			attribute.Bool("allocrouter.replayed", facts.Replayed))
	}
	if facts.Fault != nil {
		span.SetStatus(codes.Error, facts.Fault.Error())
	}
}

func resultAttributes(result string) []attribute.KeyValue {
	return []attribute.KeyValue{resultKey.String(result)}
}
