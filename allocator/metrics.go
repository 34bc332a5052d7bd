package allocator

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/allocrouter/allocrouter/internal/wire"
)

const scope = "github.com/allocrouter/allocrouter/allocator"

// In metrics, every value of these comes from the policies or from a fixed set,
// never from a request or a reply. That is what bounds the number of series.
const (
	clusterKey   = attribute.Key("allocrouter.cluster")
	namespaceKey = attribute.Key("allocrouter.namespace")
	outcomeKey   = attribute.Key("allocrouter.outcome")
	resultKey    = attribute.Key("allocrouter.result")
	stateKey     = attribute.Key("allocrouter.state")
	roleKey      = attribute.Key("allocrouter.role")
)

// telemetry is the router's spans and metrics.
type telemetry struct {
	tracer                        trace.Tracer
	calls, attempts               metric.Float64Histogram
	failovers, ejections, orphans metric.Int64Counter
	byResult                      map[wire.Reason][]metric.RecordOption
	gauges                        metric.Registration
}

func newTelemetry(r *Router) (*telemetry, error) {
	meter := r.config.meters.Meter(scope)
	var errs []error
	histogram := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(.001, .005, .025, .1, .25, .5, .75, 1, 2.5, 5, 10, 30))
		errs = append(errs, err)
		return h
	}
	counter := func(name, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	t := &telemetry{
		tracer:    r.config.tracers.Tracer(scope),
		calls:     histogram("allocrouter.allocation.duration", "Calls to Allocate, by result."),
		attempts:  histogram("allocrouter.attempt.duration", "Attempts, by cluster and outcome."),
		failovers: counter("allocrouter.failovers", "Calls that another cluster served, by the cluster that was first in order."),
		ejections: counter("allocrouter.ejections", "Times that an endpoint moved to the end of the order."),
		orphans:   counter("allocrouter.orphans", "Servers that were or may have been allocated for nobody."),
		byResult:  map[wire.Reason][]metric.RecordOption{"": recordWith(resultKey.String(resultName("")))},
	}
	for reason := range kinds {
		t.byResult[reason] = recordWith(resultKey.String(resultName(reason)))
	}
	var err error
	t.gauges, err = registerGauges(meter, r)
	return t, errors.Join(append(errs, err)...)
}

func (t *telemetry) close() error {
	if t.gauges == nil {
		return nil
	}
	return t.gauges.Unregister()
}

func recordWith(attributes ...attribute.KeyValue) []metric.RecordOption {
	return []metric.RecordOption{metric.WithAttributeSet(attribute.NewSet(attributes...))}
}

// reason is empty for a call that was served.
func (r *result) reason() wire.Reason {
	if r.failure == nil {
		return ""
	}
	return r.failure.reason
}

func resultName(reason wire.Reason) string {
	if reason == "" {
		return string(OutcomeAllocated)
	}
	return strings.ToLower(string(reason))
}

func (t *telemetry) endCall(ctx context.Context, c *call, result *result) {
	if t.calls.Enabled(ctx) {
		t.calls.Record(ctx, time.Since(c.began).Seconds(), t.byResult[result.reason()]...)
	}
	endCallSpan(c, result)
}

// metricAttributes keeps a policy's attribute sets by outcome, as they cost more to build than to record.
type metricAttributes struct{ byOutcome sync.Map }

func (t *telemetry) endAttempt(ctx context.Context, span trace.Span, at *route, attempt *Attempt) {
	if t.attempts.Enabled(ctx) {
		options, ok := at.tally.attributes.byOutcome.Load(attempt.Outcome)
		if !ok {
			options = recordWith(at.attributes(outcomeKey.String(string(attempt.Outcome)))...)
			at.tally.attributes.byOutcome.Store(attempt.Outcome, options)
		}
		t.attempts.Record(ctx, attempt.Duration.Seconds(), options.([]metric.RecordOption)...)
	}
	if span != nil {
		endAttemptSpan(span, attempt)
	}
}

func (r *route) attributes(more ...attribute.KeyValue) []attribute.KeyValue {
	return append(more, clusterKey.String(r.policy.Cluster()), namespaceKey.String(r.policy.Namespace))
}

func count(counter metric.Int64Counter, at *route, more ...attribute.KeyValue) {
	if ctx := context.Background(); counter.Enabled(ctx) {
		counter.Add(ctx, 1, metric.WithAttributes(at.attributes(more...)...))
	}
}

func (t *telemetry) countFailover(from *route) { count(t.failovers, from) }
func (t *telemetry) countEjection(at *route)   { count(t.ejections, at) }
func (t *telemetry) countOrphan(at *route, state OrphanState) {
	count(t.orphans, at, stateKey.String(string(state)))
}
