package telemetry

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc/metadata"
)

// Propagator returns the program's global propagator, or W3C's if it has set none.
func Propagator() propagation.TextMapPropagator {
	if global := otel.GetTextMapPropagator(); len(global.Fields()) > 0 {
		return global
	}
	return propagation.TraceContext{}
}

// InjectTrace adds the trace of ctx to its outgoing metadata, in place of any that is there.
func InjectTrace(ctx context.Context) context.Context {
	headers := propagation.MapCarrier{}
	Propagator().Inject(ctx, headers)
	if len(headers) == 0 {
		return ctx
	}
	outgoing, ok := metadata.FromOutgoingContext(ctx) // a copy
	if !ok {
		outgoing = metadata.MD{}
	}
	for name, value := range headers {
		outgoing.Set(name, value)
	}
	return metadata.NewOutgoingContext(ctx, outgoing)
}
