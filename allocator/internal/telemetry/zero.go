package telemetry

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/allocrouter/allocrouter/internal/outcome"
)

var (
	callResults = []string{
		"allocated", "no_capacity", "unavailable", "outcome_unknown", "no_policy", "no_region", "invalid_request", "overloaded", "closed",
		"ended", "canceled",
	}
	releaseResults = []string{"released", "not_found", "shared", "unavailable", "no_policy", "invalid_request", "closed"}
	orphanStates   = []string{"marked", "released", "unmarked", "unresolved"}
)

// startAtZero makes each counter's series exist before its first event, since a
// rate cannot see the events that a series is born with. It runs at each
// collection, and so covers new clusters and a provider that is set late.
func (t *Telemetry) startAtZero(ctx context.Context, state State) {
	for _, result := range callResults {
		t.calls.Add(ctx, 0, t.resultSeries.get(result, resultAttributes).add...)
	}
	for _, result := range releaseResults {
		t.releases.Add(ctx, 0, t.resultSeries.get(result, resultAttributes).add...)
	}
	for cluster := range state.Clusters {
		where := metric.WithAttributes(cluster.attributes()...)
		t.failovers.Add(ctx, 0, where)
		t.ejections.Add(ctx, 0, where)
		for _, orphanState := range orphanStates {
			t.orphans.Add(ctx, 0, metric.WithAttributes(cluster.attributes(stateKey.String(orphanState))...))
		}
		for _, end := range outcome.All {
			t.attempts.Add(ctx, 0, t.attemptSeries.get(attemptSeries{cluster, end}, attemptSeries.attributes).add...)
		}
	}
}
