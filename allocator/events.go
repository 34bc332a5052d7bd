package allocator

import (
	"strings"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
	"github.com/allocrouter/allocrouter/internal/outcome"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
)

// This file puts what the Router does into the plain values of package telemetry.

func clusterOf(p *policy.Policy) telemetry.Cluster {
	return telemetry.Cluster{Name: p.Cluster(), Namespace: p.Namespace}
}

func callEvent(req *request, began time.Time, end *result) telemetry.Call {
	event := telemetry.Call{
		Namespace: req.Namespace,
		Result:    string(OutcomeAllocated),
		Took:      time.Since(began),
		Waited:    end.report.Waited,
		Attempts:  len(end.report.Attempts),
		Cluster:   end.report.Cluster,
		Server:    end.reply.GetGameServerName(),
		Choice:    end.report.Choice,
		Replayed:  end.report.Replayed,
	}
	if end.failure != nil {
		event.Result = strings.ToLower(string(end.failure.reason))
	}
	if end.failure != nil && end.failure.reason != wire.NoCapacity {
		event.Fault = end.failure
	}
	return event
}

func attemptEvent(route *routes.Route, attempt *Attempt) telemetry.Attempt {
	return telemetry.Attempt{
		Cluster:  clusterOf(&route.Policy),
		Policy:   attempt.Policy,
		Endpoint: attempt.Endpoint,
		ID:       attempt.ID,
		Outcome:  outcome.Outcome(attempt.Outcome),
		Took:     attempt.Duration,
		Err:      attempt.Err,
	}
}

func gaugeState(status Status) telemetry.State {
	state := telemetry.State{
		Problems: len(status.Problems),
		Stale:    status.Stale != "",
		Clusters: map[telemetry.Cluster]telemetry.ClusterState{},
	}
	if status.Store != nil {
		state.HasStore = true
		state.StoreUp = status.Store.Error == ""
	}
	for _, q := range status.Queues {
		state.Queues = append(state.Queues, telemetry.Queue{Namespace: q.Namespace, Fleet: q.Fleet, Waiters: q.Depth, Oldest: q.OldestWait})
	}
	for _, cluster := range status.Clusters {
		id := telemetry.Cluster{Name: cluster.Name, Namespace: cluster.Namespace}
		state.Clusters[id] = addPolicy(state.Clusters[id], cluster)
	}
	return state
}

func addPolicy(sum telemetry.ClusterState, cluster ClusterStatus) telemetry.ClusterState {
	connections := 0
	sum.ClientExpiry = soonerExpiry(sum.ClientExpiry, cluster.ClientCertificateExpiry)
	for _, endpoint := range cluster.Endpoints {
		connections += endpoint.Connections
		sum.ServerExpiry = soonerExpiry(sum.ServerExpiry, endpoint.ServerCertificateExpiry)
		sum.Up = sum.Up || !endpoint.Ejected
	}
	sum.Connections = max(sum.Connections, connections) // policies of one cluster share their connections
	return sum
}

// soonerExpiry takes the zero time for "no certificate".
func soonerExpiry(a, b time.Time) time.Time {
	switch {
	case a.IsZero():
		return b
	case b.IsZero():
		return a
	default:
		return earliest(a, b)
	}
}
