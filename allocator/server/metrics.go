package server

import (
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/allocrouter/allocrouter/allocator/server/internal/acceptor"
	"github.com/allocrouter/allocrouter/mtls"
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
	m.startAtZero()
	_, err := meter.Int64ObservableCounter("allocrouter.server.access_log.dropped",
		metric.WithDescription("Lines that the access log could not keep up with, or could not write."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(s.calls.Dropped())
			return nil
		}))
	errs = append(errs, err)
	gauge("allocrouter.server.calls_in_flight", "", "Calls being routed.",
		func() int64 { return int64(s.slots.inFlight()) })
	if tls := s.config.access.Trust; tls != nil {
		gauge("allocrouter.server.certificate.expiry", "s", "Unix time at which the server's own certificate runs out.",
			func() int64 { return tls.Expiry().Unix() })
		gauge("allocrouter.server.config.problems", "", "Faults in the server's own certificate and its client CAs.",
			func() int64 { return int64(len(tls.Problems())) })
		errs = append(errs, publishClientCAs(meter, tls))
	}
	return m, errors.Join(errs...)
}

func publishClientCAs(meter metric.Meter, tls *mtls.Server) error {
	_, err := meter.Int64ObservableGauge("allocrouter.server.client_ca.expiry", metric.WithUnit("s"),
		metric.WithDescription("Unix time at which the first certificate in a file of client CAs runs out."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			for file, at := range tls.ClientCAExpiries() {
				o.Observe(at.Unix(), metric.WithAttributes(attribute.String("allocrouter.file", strings.ToValidUTF8(file, "?"))))
			}
			return nil
		}))
	return err
}

// startAtZero makes each series exist before its first event, since a rate cannot see the events that a series is born with.
func (m *metrics) startAtZero() {
	for _, why := range []refusal{refusedInvalid, refusedUntrusted, refusedForbidden, refusedOverloaded, refusedSlow} {
		m.addRefusals(why, 0)
	}
	for _, result := range []acceptor.Result{acceptor.Accepted, acceptor.Probe, acceptor.Rejected, acceptor.TimedOut, acceptor.Overloaded} {
		m.addConnections(result, 0)
	}
}

func (m *metrics) countRefusal(why refusal) { m.addRefusals(why, 1) }

func (m *metrics) countConnection(result acceptor.Result) { m.addConnections(result, 1) }

func (m *metrics) addRefusals(why refusal, n int64) {
	m.refusals.Add(context.Background(), n, metric.WithAttributes(attribute.String("allocrouter.reason", string(why))))
}

func (m *metrics) addConnections(result acceptor.Result, n int64) {
	m.connections.Add(context.Background(), n, metric.WithAttributes(attribute.String("allocrouter.result", string(result))))
}
