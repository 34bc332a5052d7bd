package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/metric"
)

// State is what the gauges show.
type State struct {
	ConfigHash string
	Problems   int
	Stale      bool
	Clusters   map[Cluster]ClusterState
	// HasStore is set if StoreUp and StoreEmptiedAt mean something.
	HasStore, StoreUp bool
	StoreEmptiedAt    time.Time
	Queues            []Queue
	Capacity          []Capacity
	Scaling           []Scaling
}

// Capacity is what one fleet has in one cluster.
type Capacity struct {
	Cluster                 Cluster
	Fleet                   string
	Ready, Allocated        int64
	FreeCounters, FreeLists map[string]int64
}

// ClusterState sums up the policies that name one cluster.
type ClusterState struct {
	Connections int
	Up          bool
	// InUse is set if any of its policies is not drained.
	InUse bool
	// The expiries are those of the first certificate to run out, or zero.
	ClientExpiry, ServerExpiry time.Time
}

// gauges are the instruments that are read at each collection. The fleets' counters
// are among them, because only so can the series of an idle fleet be dropped.
type gauges struct {
	connections, up, drained, expiry metric.Int64ObservableGauge
	config, problems, stale, storeUp metric.Int64ObservableGauge
	storeEmptied, queueDepth         metric.Int64ObservableGauge
	fleetServers, fleetFree          metric.Int64ObservableGauge
	scalingReplicas, scalingParts    metric.Int64ObservableGauge
	scalingReasons, scalingLead      metric.Int64ObservableGauge
	oldestWait                       metric.Float64ObservableGauge
	fleetCalls, fleetAttempts        metric.Int64ObservableCounter

	all []metric.Observable
}

func newGauges(meter metric.Meter) (*gauges, error) {
	g := &gauges{}
	var errs []error
	add := func(instrument metric.Observable, err error) {
		g.all = append(g.all, instrument)
		errs = append(errs, err)
	}
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		instrument, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		add(instrument, err)
		return instrument
	}
	counter := func(name, description string) metric.Int64ObservableCounter {
		instrument, err := meter.Int64ObservableCounter(name, metric.WithDescription(description))
		add(instrument, err)
		return instrument
	}
	g.connections = gauge("allocrouter.connections", "{connection}", "Open connections to a cluster.")
	g.up = gauge("allocrouter.cluster.up", "", "1 while a cluster has an endpoint that is not ejected.")
	g.drained = gauge("allocrouter.cluster.drained", "", "1 while all of a cluster's policies have weight 0.")
	g.expiry = gauge("allocrouter.certificate.expiry", "s", "Unix time at which a cluster's first client or server certificate runs out.")
	g.config = gauge("allocrouter.config.info", "", "Always 1. Its hash is equal on routers with equal policies and settings.")
	g.problems = gauge("allocrouter.config.problems", "{problem}", "Faults in the policies and credentials.")
	g.stale = gauge("allocrouter.config.stale", "", "1 while the policies or credentials cannot be refreshed.")
	g.storeUp = gauge("allocrouter.store.up", "", "1 while the store answers.")
	g.storeEmptied = gauge("allocrouter.store.emptied", "s", "Unix time at which the store was last found emptied, or 0.")
	g.queueDepth = gauge("allocrouter.queue.depth", "{call}", "Calls that wait for capacity.")
	g.fleetServers = gauge("allocrouter.fleet.servers", "{server}", "A fleet's Ready and Allocated servers, by cluster.")
	g.fleetFree = gauge("allocrouter.fleet.free", "", "The room in a fleet's counters and lists, by cluster.")
	g.scalingReplicas = gauge("allocrouter.autoscaler.replicas", "{server}", "The last answer to a Fleet's autoscaler.")
	g.scalingParts = gauge("allocrouter.autoscaler.servers", "{server}", "The parts of that answer: in use, waiting, buffer and held.")
	g.scalingReasons = gauge("allocrouter.autoscaler.reason", "", "1 for each reason that shaped that answer.")
	g.scalingLead = gauge("allocrouter.autoscaler.lead_time", "s", "How long a Fleet takes to deliver a server, or 0 if that is not known.")
	g.fleetCalls = counter("allocrouter.fleet.calls", "Calls to Allocate, by fleet and result.")
	g.fleetAttempts = counter("allocrouter.fleet.attempts", "Attempts, by fleet, cluster and outcome.")
	var err error
	g.oldestWait, err = meter.Float64ObservableGauge("allocrouter.queue.oldest_wait", metric.WithUnit("s"),
		metric.WithDescription("How long the oldest call that waits for capacity has waited."))
	add(g.oldestWait, err)
	return g, errors.Join(errs...)
}

// PublishGauges has read called for each collection of the metrics, until Close.
func (t *Telemetry) PublishGauges(read func() State) error {
	g, err := newGauges(t.meter)
	if err != nil {
		return err
	}
	observe := func(ctx context.Context, o metric.Observer) error {
		state := read()
		t.startAtZero(ctx, state)
		g.observeRouter(o, state)
		for cluster, clusterState := range state.Clusters {
			g.observeCluster(o, cluster, clusterState)
		}
		for _, scaling := range state.Scaling {
			g.observeScaling(o, scaling)
		}
		for _, capacity := range state.Capacity {
			g.observeCapacity(o, capacity)
		}
		for fleet, totals := range t.fleets.totals(state.Queues, time.Now()) {
			g.observeFleet(o, fleet, totals)
		}
		return nil
	}
	t.gauges, err = t.meter.RegisterCallback(observe, g.all...)
	return err
}

func (g *gauges) observeRouter(o metric.Observer, state State) {
	o.ObserveInt64(g.config, 1, metric.WithAttributes(hashKey.String(state.ConfigHash)))
	o.ObserveInt64(g.problems, int64(state.Problems))
	o.ObserveInt64(g.stale, oneIf(state.Stale))
	if state.HasStore {
		o.ObserveInt64(g.storeUp, oneIf(state.StoreUp))
		o.ObserveInt64(g.storeEmptied, max(state.StoreEmptiedAt.Unix(), 0))
	}
}

func (g *gauges) observeCluster(o metric.Observer, cluster Cluster, state ClusterState) {
	where := metric.WithAttributes(cluster.attributes()...)
	o.ObserveInt64(g.connections, int64(state.Connections), where)
	o.ObserveInt64(g.up, oneIf(state.Up), where)
	o.ObserveInt64(g.drained, oneIf(!state.InUse), where)
	for role, at := range map[string]time.Time{"client": state.ClientExpiry, "server": state.ServerExpiry} {
		if !at.IsZero() {
			o.ObserveInt64(g.expiry, at.Unix(), metric.WithAttributes(cluster.attributes(roleKey.String(role))...))
		}
	}
}

func (g *gauges) observeCapacity(o metric.Observer, c Capacity) {
	fleet := fleetKey.String(c.Fleet)
	for state, servers := range map[string]int64{"ready": c.Ready, "allocated": c.Allocated} {
		o.ObserveInt64(g.fleetServers, servers, metric.WithAttributes(c.Cluster.attributes(fleet, stateKey.String(state))...))
	}
	for kind, byName := range map[string]map[string]int64{"counter": c.FreeCounters, "list": c.FreeLists} {
		for name, free := range byName {
			o.ObserveInt64(g.fleetFree, free, metric.WithAttributes(c.Cluster.attributes(fleet, kindKey.String(kind), nameKey.String(name))...))
		}
	}
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
