package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/metric"
)

// State is what the gauges show.
type State struct {
	Problems int
	Stale    bool
	Clusters map[Cluster]ClusterState
	// HasStore is set if StoreUp means something.
	HasStore, StoreUp bool
	Queues            []Queue
}

// Queue is the calls that wait for one fleet.
type Queue struct {
	Namespace, Fleet string
	Waiters          int
	Oldest           time.Duration
}

// ClusterState sums up the policies that name one cluster.
type ClusterState struct {
	Connections int
	Up          bool
	// The expiries are those of the first certificate to run out, or zero.
	ClientExpiry, ServerExpiry time.Time
}

// PublishGauges has read called for each collection of the metrics, until Close.
func (t *Telemetry) PublishGauges(read func() State) error {
	var errs []error
	var all []metric.Observable
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		g, err := t.meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		all = append(all, g)
		return g
	}
	connections := gauge("allocrouter.connections", "{connection}", "Open connections to a cluster.")
	up := gauge("allocrouter.cluster.up", "", "1 while a cluster has an endpoint that is not ejected.")
	expiry := gauge("allocrouter.certificate.expiry", "s", "Unix time at which the first of a cluster's client or server certificates runs out.")
	problems := gauge("allocrouter.config.problems", "{problem}", "Faults in the policies and credentials.")
	stale := gauge("allocrouter.config.stale", "", "1 while the policies or credentials cannot be refreshed.")
	storeUp := gauge("allocrouter.store.up", "", "1 while the store answers.")
	depth := gauge("allocrouter.queue.depth", "{call}", "Calls that wait for capacity.")
	oldest, err := t.meter.Float64ObservableGauge("allocrouter.queue.oldest_wait", metric.WithUnit("s"),
		metric.WithDescription("How long the oldest of them has waited."))
	errs = append(errs, err)
	all = append(all, oldest)

	observe := func(_ context.Context, o metric.Observer) error {
		state := read()
		o.ObserveInt64(problems, int64(state.Problems))
		o.ObserveInt64(stale, oneIf(state.Stale))
		if state.HasStore {
			o.ObserveInt64(storeUp, oneIf(state.StoreUp))
		}
		for fleet, queue := range t.queueSeries(state.Queues) {
			where := metric.WithAttributes(namespaceKey.String(fleet.namespace), fleetKey.String(fleet.name))
			o.ObserveInt64(depth, int64(queue.Waiters), where)
			o.ObserveFloat64(oldest, queue.Oldest.Seconds(), where)
		}
		for cluster, c := range state.Clusters {
			where := metric.WithAttributes(cluster.attributes()...)
			o.ObserveInt64(connections, int64(c.Connections), where)
			o.ObserveInt64(up, oneIf(c.Up), where)
			for role, at := range map[string]time.Time{"client": c.ClientExpiry, "server": c.ServerExpiry} {
				if !at.IsZero() {
					o.ObserveInt64(expiry, at.Unix(), metric.WithAttributes(cluster.attributes(roleKey.String(role))...))
				}
			}
		}
		return nil
	}
	t.gauges, err = t.meter.RegisterCallback(observe, all...)
	return errors.Join(append(errs, err)...)
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
