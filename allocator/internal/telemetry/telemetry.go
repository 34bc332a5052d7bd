// Package telemetry turns what the Router does into OpenTelemetry metrics and
// spans. It takes events as plain values, and knows nothing of routing.
package telemetry

import (
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/allocrouter/allocrouter/policy"
)

const scope = "github.com/allocrouter/allocrouter/allocator"

// In metrics, the values of these come from the policies or from a fixed set,
// which bounds the number of series. Fleets come from requests: see fleets.go.
const (
	clusterKey   = attribute.Key("allocrouter.cluster")
	namespaceKey = attribute.Key("allocrouter.namespace")
	outcomeKey   = attribute.Key("allocrouter.outcome")
	resultKey    = attribute.Key("allocrouter.result")
	stateKey     = attribute.Key("allocrouter.state")
	fleetKey     = attribute.Key("allocrouter.fleet")
	hashKey      = attribute.Key("allocrouter.hash")
	kindKey      = attribute.Key("allocrouter.kind")
	nameKey      = attribute.Key("allocrouter.name")
	roleKey      = attribute.Key("allocrouter.role")
)

// Cluster names a cluster in metrics.
type Cluster struct {
	Name string
	// Namespace is that of its policy, and so of the requests that it serves.
	Namespace string
}

// ClusterOf returns the cluster that a policy leads to.
func ClusterOf(p *policy.Policy) Cluster { return Cluster{Name: p.Cluster(), Namespace: p.Namespace} }

func (c Cluster) attributes(more ...attribute.KeyValue) []attribute.KeyValue {
	return append(more, clusterKey.String(c.Name), namespaceKey.String(c.Namespace))
}

// Telemetry is a Router's spans and metrics.
type Telemetry struct {
	tracer                        trace.Tracer
	meter                         metric.Meter
	callDuration, attemptDuration metric.Float64Histogram
	calls, attempts, releases     metric.Int64Counter
	failovers, ejections, orphans metric.Int64Counter
	gauges                        metric.Registration

	fleets        fleets
	resultSeries  seriesCache[string]
	attemptSeries seriesCache[attemptSeries]
}

// New makes the instruments.
func New(tracers trace.TracerProvider, meters metric.MeterProvider) (*Telemetry, error) {
	t := &Telemetry{tracer: tracers.Tracer(scope), meter: meters.Meter(scope)}
	var errs []error
	histogram := func(name, description string) metric.Float64Histogram {
		h, err := t.meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(.001, .005, .025, .1, .25, .5, .75, 1, 2.5, 5, 10, 30))
		errs = append(errs, err)
		return h
	}
	counter := func(name, description string) metric.Int64Counter {
		c, err := t.meter.Int64Counter(name, metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	t.callDuration = histogram("allocrouter.allocation.duration", "Calls to Allocate, by result.")
	t.attemptDuration = histogram("allocrouter.attempt.duration", "Attempts, by cluster and outcome.")
	// A histogram's series cannot start at zero, so each has a counter beside it.
	t.calls = counter("allocrouter.calls", "Calls to Allocate, by result.")
	t.attempts = counter("allocrouter.attempts", "Attempts, by cluster and outcome.")
	t.releases = counter("allocrouter.releases", "Calls to Release, by result.")
	t.failovers = counter("allocrouter.failovers", "Calls that another cluster served, by the cluster that was first in order.")
	t.ejections = counter("allocrouter.ejections", "Times that an endpoint moved to the end of the order.")
	t.orphans = counter("allocrouter.orphans", "Servers that were or may have been allocated for nobody.")
	return t, errors.Join(errs...)
}

// Close stops publishing the gauges.
func (t *Telemetry) Close() error {
	if t.gauges == nil {
		return nil
	}
	return t.gauges.Unregister()
}

// CountFailover counts a call that had from first in its order, and that another cluster served.
func (t *Telemetry) CountFailover(from Cluster) { count(t.failovers, from) }

// CountEjection counts an endpoint that moved to the end of the order.
func (t *Telemetry) CountEjection(at Cluster) { count(t.ejections, at) }

// CountOrphan counts an orphan by its state.
func (t *Telemetry) CountOrphan(at Cluster, state string) {
	count(t.orphans, at, stateKey.String(state))
}

func count(counter metric.Int64Counter, at Cluster, more ...attribute.KeyValue) {
	ctx := context.Background()
	if counter.Enabled(ctx) {
		counter.Add(ctx, 1, metric.WithAttributes(at.attributes(more...)...))
	}
}

// series is one set of attributes, as a counter and a histogram take it.
type series struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

// seriesCache keeps attribute sets, which cost more to build than to record.
type seriesCache[K comparable] struct {
	mu    sync.RWMutex
	known map[K]*series
}

func (c *seriesCache[K]) get(key K, attributes func(K) []attribute.KeyValue) *series {
	c.mu.RLock()
	found := c.known[key]
	c.mu.RUnlock()
	if found != nil {
		return found
	}
	set := metric.WithAttributeSet(attribute.NewSet(attributes(key)...))
	made := &series{add: []metric.AddOption{set}, record: []metric.RecordOption{set}}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known == nil {
		c.known = map[K]*series{}
	}
	c.known[key] = made
	return made
}
