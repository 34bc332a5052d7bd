package telemetry

import (
	"errors"
	"testing"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric/noop"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc/metadata"

	"github.com/allocrouter/allocrouter/internal/outcome"
)

func traced(t *testing.T, sampler sdktrace.Sampler) (*Telemetry, *tracetest.SpanRecorder) {
	recorder := tracetest.NewSpanRecorder()
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder), sdktrace.WithSampler(sampler))
	telemetry, err := New(tracers, noop.MeterProvider{})
	if err != nil {
		t.Fatal(err)
	}
	return telemetry, recorder
}

func TestOnlyFaultsMarkASpan(t *testing.T) {
	telemetry, recorder := traced(t, sdktrace.AlwaysSample())
	ctx, _ := telemetry.StartCall(metadata.AppendToOutgoingContext(t.Context(), "via", "1"))
	for result, want := range map[outcome.Outcome]codes.Code{
		outcome.NoCapacity: codes.Unset, outcome.Recovered: codes.Unset, outcome.Unknown: codes.Error, outcome.Refused: codes.Error,
	} {
		recorder.Reset()
		ctx, span := telemetry.StartAttempt(ctx)
		telemetry.EndAttempt(ctx, span, Attempt{Outcome: result, Err: errors.New("cause")})
		if got := recorder.Ended()[0].Status().Code; got != want {
			t.Errorf("%s: got %v, want %v", result, got, want)
		}
	}
}

func TestAnUnsampledTraceStillReachesTheCluster(t *testing.T) {
	telemetry, _ := traced(t, sdktrace.NeverSample())
	ctx, _ := telemetry.StartCall(metadata.AppendToOutgoingContext(t.Context(), "via", "1"))
	ctx, span := telemetry.StartAttempt(ctx)
	if headers, _ := metadata.FromOutgoingContext(ctx); span != nil || len(headers["traceparent"]) != 1 {
		t.Errorf("span %v, headers %v", span, headers)
	}
}
