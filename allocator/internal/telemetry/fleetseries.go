package telemetry

import (
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Queue is the calls that wait for one fleet.
type Queue struct {
	Fleet   Fleet
	Waiters int
	Oldest  time.Duration
}

// FleetOutcomes is how a fleet's calls, and its attempts in each cluster, have lately ended.
type FleetOutcomes struct {
	Fleet    Fleet
	Calls    Outcomes
	Clusters map[string]Outcomes
}

// Outcomes converts to allocator.OutcomeCounts.
type Outcomes struct{ Allocated, NoCapacity, Failed uint64 }

func (c *endingCounts) lately(now time.Time) Outcomes {
	return Outcomes{c.recent[allocated].Sum(now), c.recent[noCapacity].Sum(now), c.recent[failed].Sum(now)}
}

// RecentFleets returns the fleets that were asked for within recent.Window, in no order.
func (t *Telemetry) RecentFleets() []FleetOutcomes {
	now := time.Now()
	t.fleets.mu.Lock()
	defer t.fleets.mu.Unlock()
	var all []FleetOutcomes
	for fleet, counts := range t.fleets.known {
		outcomes := FleetOutcomes{Fleet: fleet, Calls: counts.calls.lately(now), Clusters: map[string]Outcomes{}}
		for cluster, attempts := range counts.attempts {
			if lately := attempts.lately(now); lately != (Outcomes{}) {
				outcomes.Clusters[cluster] = lately
			}
		}
		if outcomes.Calls != (Outcomes{}) || len(outcomes.Clusters) > 0 {
			all = append(all, outcomes)
		}
	}
	return all
}

// fleetTotals is a copy of a fleet's counts, so that calls need not wait while metrics are collected.
type fleetTotals struct {
	calls    [endings]int64
	attempts map[string][endings]int64
	queue    Queue
}

// totals has an empty queue for each fleet that nobody waits for, which an autoscaler needs to see.
func (fs *fleets) totals(queues []Queue, now time.Time) map[Fleet]*fleetTotals {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.expireLocked(now)
	waiting := map[Fleet]Queue{}
	for _, queue := range queues {
		fleet, _ := fs.admitLocked(queue.Fleet, false, now)
		sum := waiting[fleet]
		waiting[fleet] = Queue{Waiters: sum.Waiters + queue.Waiters, Oldest: max(sum.Oldest, queue.Oldest)}
	}
	all := make(map[Fleet]*fleetTotals, len(fs.known))
	for fleet, counts := range fs.known {
		totals := &fleetTotals{calls: counts.calls.total, attempts: map[string][endings]int64{}, queue: waiting[fleet]}
		for cluster, attempts := range counts.attempts {
			totals.attempts[cluster] = attempts.total
		}
		all[fleet] = totals
	}
	return all
}

func (f Fleet) with(more ...attribute.KeyValue) metric.ObserveOption {
	return metric.WithAttributes(append(more, namespaceKey.String(f.Namespace), fleetKey.String(f.Name))...)
}

func (g *gauges) observeFleet(o metric.Observer, fleet Fleet, totals *fleetTotals) {
	o.ObserveInt64(g.queueDepth, int64(totals.queue.Waiters), fleet.with())
	o.ObserveFloat64(g.oldestWait, totals.queue.Oldest.Seconds(), fleet.with())
	for end, name := range endingNames {
		o.ObserveInt64(g.fleetCalls, totals.calls[end], fleet.with(resultKey.String(name)))
		for cluster, attempts := range totals.attempts {
			o.ObserveInt64(g.fleetAttempts, attempts[end], fleet.with(clusterKey.String(cluster), outcomeKey.String(name)))
		}
	}
}
