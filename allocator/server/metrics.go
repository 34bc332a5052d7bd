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
	var errs [5]error
	m.refusals, errs[0] = meter.Int64Counter("allocrouter.server.refusals", metric.WithDescription("Requests refused before routing, by reason."))
	m.connections, errs[1] = meter.Int64Counter("allocrouter.server.connections", metric.WithDescription("Connections to the API ports, by how their opening ended."))
	_, errs[2] = meter.Int64ObservableGauge("allocrouter.server.calls_in_flight", metric.WithDescription("Calls being routed."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(int64(s.limits.inFlight()))
			return nil
		}))
	if s.config.tls != nil {
		_, errs[3] = meter.Int64ObservableGauge("allocrouter.server.certificate.expiry", metric.WithUnit("s"),
			metric.WithDescription("Unix time at which the server's own certificate runs out."),
			metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
				o.Observe(s.config.tls.Expiry().Unix())
				return nil
			}))
		_, errs[4] = meter.Int64ObservableGauge("allocrouter.server.config.problems",
			metric.WithDescription("Faults in the server's own certificate and its client CAs."),
			metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
				o.Observe(int64(len(s.config.tls.Problems())))
				return nil
			}))
	}
	return &m, errors.Join(errs[:]...)
}

func (m *metrics) countRefusal(why refusal) {
	m.refusals.Add(context.Background(), 1, metric.WithAttributes(attribute.String("allocrouter.reason", string(why))))
}

func (m *metrics) countConnection(result admission) {
	m.connections.Add(context.Background(), 1, metric.WithAttributes(attribute.String("allocrouter.result", string(result))))
}
