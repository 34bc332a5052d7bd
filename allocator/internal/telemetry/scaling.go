package telemetry

import (
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const (
	partKey   = attribute.Key("allocrouter.part")
	reasonKey = attribute.Key("allocrouter.reason")
)

// Scaling is the last answer to one Fleet's autoscaler. Its cluster's namespace is the Fleet's.
type Scaling struct {
	Cluster  Cluster
	Fleet    string
	Replicas int
	Parts    map[string]int
	Reasons  []string
	LeadTime time.Duration
}

func (g *gauges) observeScaling(o metric.Observer, s Scaling) {
	fleet := fleetKey.String(s.Fleet)
	where := metric.WithAttributes(s.Cluster.attributes(fleet)...)
	o.ObserveInt64(g.scalingReplicas, int64(s.Replicas), where)
	o.ObserveInt64(g.scalingLead, int64(s.LeadTime.Round(time.Second).Seconds()), where)
	for part, servers := range s.Parts {
		o.ObserveInt64(g.scalingParts, int64(servers), metric.WithAttributes(s.Cluster.attributes(fleet, partKey.String(part))...))
	}
	for _, reason := range s.Reasons {
		o.ObserveInt64(g.scalingReasons, 1, metric.WithAttributes(s.Cluster.attributes(fleet, reasonKey.String(reason))...))
	}
}
