package server

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// refusal is why a request did not reach the Router.
type refusal string

const (
	invalid    refusal = "invalid"
	untrusted  refusal = "untrusted"
	forbidden  refusal = "forbidden"
	overloaded refusal = "overloaded"
	slow       refusal = "slow"
)

// admission is how a connection's opening ended.
type admission string

const (
	accepted admission = "accepted"
	probe    admission = "probe"    // it ended before a certificate was shown
	rejected admission = "rejected" // its certificate was
	timedOut admission = "timeout"
	shed     admission = "overloaded"
)

// metrics has no attribute that comes from a request, which bounds its series.
type metrics struct{ refusals, connections metric.Int64Counter }

func newMetrics(s *Server) (*metrics, error) {
	meter := s.config.meters.Meter("github.com/allocrouter/allocrouter/allocator/server")
	var m metrics
	errs := make([]error, 2)
	m.refusals, errs[0] = meter.Int64Counter("allocrouter.server.refusals", metric.WithDescription("Requests refused before routing, by reason."))
	m.connections, errs[1] = meter.Int64Counter("allocrouter.server.connections", metric.WithDescription("Connections to the API ports, by how their opening ended."))
	gauge := func(name, unit, description string, read func() int64) {
		_, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description),
			metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
				o.Observe(read())
				return nil
			}))
		errs = append(errs, err)
	}
	gauge("allocrouter.server.calls_in_flight", "", "Calls being routed.", func() int64 { return int64(s.limits.inFlight()) })
	if tls := s.config.tls; tls != nil {
		gauge("allocrouter.server.certificate.expiry", "s", "Unix time at which the server's own certificate runs out.", func() int64 { return tls.Expiry().Unix() })
		gauge("allocrouter.server.config.problems", "", "Faults in the server's own certificate and its client CAs.", func() int64 { return int64(len(tls.Problems())) })
	}
	return &m, errors.Join(errs...)
}

func (m *metrics) countRefusal(why refusal) {
	m.refusals.Add(context.Background(), 1, metric.WithAttributes(attribute.String("allocrouter.reason", string(why))))
}

func (m *metrics) countConnection(result admission) {
	m.connections.Add(context.Background(), 1, metric.WithAttributes(attribute.String("allocrouter.result", string(result))))
}
