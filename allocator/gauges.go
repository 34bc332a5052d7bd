package allocator

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// clusterGauges sums up the policies that name one cluster.
type clusterGauges struct {
	connections, up            int64
	clientExpiry, serverExpiry time.Time
}

// registerGauges publishes the router's Status as metrics.
func registerGauges(meter metric.Meter, r *Router) (metric.Registration, error) {
	var errs []error
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		g, err := meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return g
	}
	var (
		connections = gauge("allocrouter.connections", "{connection}", "Open connections to a cluster.")
		up          = gauge("allocrouter.cluster.up", "", "1 while a cluster has an endpoint that is not ejected.")
		expiry      = gauge("allocrouter.certificate.expiry", "s", "Unix time at which the first of a cluster's client or server certificates runs out.")
		problems    = gauge("allocrouter.config.problems", "{problem}", "Faults in the policies and credentials.")
		stale       = gauge("allocrouter.config.stale", "", "1 while the policies or credentials cannot be refreshed.")
	)
	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		status := r.Status()
		o.ObserveInt64(problems, int64(len(status.Problems)))
		o.ObserveInt64(stale, int64(min(len(status.Stale), 1)))
		for id, g := range sumByCluster(status) {
			where := []attribute.KeyValue{clusterKey.String(id.name), namespaceKey.String(id.namespace)}
			o.ObserveInt64(connections, g.connections, metric.WithAttributes(where...))
			o.ObserveInt64(up, g.up, metric.WithAttributes(where...))
			for role, at := range map[string]time.Time{"client": g.clientExpiry, "server": g.serverExpiry} {
				if !at.IsZero() {
					o.ObserveInt64(expiry, at.Unix(), metric.WithAttributes(append(where, roleKey.String(role))...))
				}
			}
		}
		return nil
	}, connections, up, expiry, problems, stale)
	return registration, errors.Join(append(errs, err)...)
}

func sumByCluster(status Status) map[policyID]clusterGauges {
	sooner := func(a, b time.Time) time.Time {
		if a.IsZero() || !b.IsZero() && b.Before(a) {
			return b
		}
		return a
	}
	sums := map[policyID]clusterGauges{}
	for _, cluster := range status.Clusters {
		id := policyID{cluster.Namespace, cluster.Name}
		sum, open := sums[id], int64(0)
		sum.clientExpiry = sooner(sum.clientExpiry, cluster.ClientCertificateExpiry)
		for _, endpoint := range cluster.Endpoints {
			open += int64(endpoint.Connections)
			sum.serverExpiry = sooner(sum.serverExpiry, endpoint.ServerCertificateExpiry)
			if !endpoint.Ejected {
				sum.up = 1
			}
		}
		sum.connections = max(sum.connections, open) // such policies share their connections
		sums[id] = sum
	}
	return sums
}
