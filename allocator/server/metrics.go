package server

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/allocrouter/allocrouter/allocator/server/internal/acceptor"
)

// refusal is why a request did not reach the Router.
type refusal string

const (
	refusedInvalid    refusal = "invalid"
	refusedUntrusted  refusal = "untrusted"
	refusedForbidden  refusal = "forbidden"
	refusedOverloaded refusal = "overloaded"
	refusedSlow       refusal = "slow"
)

// metrics has no attribute that comes from a request, which bounds its series.
type metrics struct{ refusals, connections metric.Int64Counter }

func newMetrics(s *Server) (*metrics, error) {
	meter := s.config.meters.Meter("github.com/allocrouter/allocrouter/allocator/server")
	var errs []error
	counter := func(name, description string) metric.Int64Counter {
		created, err := meter.Int64Counter(name, metric.WithDescription(description))
		errs = append(errs, err)
		return created
	}
	gauge := func(name, unit, description string, read func() int64) {
		_, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description),
			metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
				o.Observe(read())
				return nil
			}))
		errs = append(errs, err)
	}
	m := &metrics{
		refusals:    counter("allocrouter.server.refusals", "Requests refused before routing, by reason."),
		connections: counter("allocrouter.server.connections", "Connections to the API ports, by how their opening ended."),
	}
	gauge("allocrouter.server.calls_in_flight", "", "Calls being routed.",
		func() int64 { return int64(s.slots.inFlight()) })
	if tls := s.config.tls; tls != nil {
		gauge("allocrouter.server.certificate.expiry", "s", "Unix time at which the server's own certificate runs out.",
			func() int64 { return tls.Expiry().Unix() })
		gauge("allocrouter.server.config.problems", "", "Faults in the server's own certificate and its client CAs.",
			func() int64 { return int64(len(tls.Problems())) })
	}
	return m, errors.Join(errs...)
}

func (m *metrics) countRefusal(why refusal) {
	m.refusals.Add(context.Background(), 1, metric.WithAttributes(attribute.String("allocrouter.reason", string(why))))
}

func (m *metrics) countConnection(result acceptor.Result) {
	m.connections.Add(context.Background(), 1, metric.WithAttributes(attribute.String("allocrouter.result", string(result))))
}
