package allocator

import (
	"cmp"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/health"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

// Status is a snapshot of a Router. It encodes to JSON as it is.
type Status struct {
	// Clusters has an entry for each policy, in the source's order, and then
	// one named "local", with no namespace, if there is a local allocator.
	Clusters []ClusterStatus `json:"clusters"`
	// ConfigHash is equal on routers whose policies and settings are equal. It covers no Secret.
	ConfigHash string `json:"configHash"`
	// Problems lists what is wrong with the policies and the credentials.
	Problems []string `json:"problems,omitempty"`
	// Stale is why they may be out of date. It is empty while all is well.
	Stale string `json:"stale,omitempty"`
	// OrphanSearches is how many lost replies are still being followed up.
	OrphanSearches int `json:"orphanSearches"`
	// Store is nil without [WithStore].
	Store *StoreStatus `json:"store,omitempty"`
	// Queues has the fleets that calls are waiting for, the deepest first.
	Queues []QueueStatus `json:"queues,omitempty"`
	// Capacity has each fleet of the clusters that run our allocator, or whose FleetAutoscalers call this router.
	Capacity []FleetCapacity `json:"capacity,omitempty"`
	// Scaling has the last answer to each FleetAutoscaler, if this Router has the handler of package autoscale.
	Scaling []ScalingDecision `json:"scaling,omitempty"`
	// Fleets has the fleets that were asked for in the last five minutes, the one with the most unserved calls first.
	Fleets []FleetStatus `json:"fleets,omitempty"`
}

// StoreStatus is the store that the Router shares with others.
type StoreStatus struct {
	// Name is its address, without a password.
	Name string `json:"name"`
	// Error is why the store cannot be used, and AwaySince is when that began. Both are zero while it answers.
	Error     string    `json:"error,omitempty"`
	AwaySince time.Time `json:"awaySince,omitzero"`
	// EmptiedAt is when it was last found to have lost keys, or zero. Loss says how, such as by eviction.
	EmptiedAt time.Time `json:"emptiedAt,omitzero"`
	Loss      string    `json:"loss,omitempty"`
}

// QueueStatus is the calls that wait for one fleet, in this Router.
type QueueStatus struct {
	// Namespace is that of the requests.
	Namespace string `json:"namespace"`
	// Fleet is the first value of agones.dev/fleet in their selectors, or empty.
	Fleet string `json:"fleet"`
	// Depth is how many calls wait.
	Depth      int           `json:"depth"`
	OldestWait time.Duration `json:"oldestWaitNanos"`
}

// ClusterStatus is one policy and the cluster that it leads to.
type ClusterStatus struct {
	Name   string `json:"name"`
	Policy string `json:"policy"`
	// Namespace is that of the policy and of the requests that it serves.
	Namespace string       `json:"namespace"`
	Priority  int32        `json:"priority"`
	Weight    int64        `json:"weight"`
	State     ClusterState `json:"state"`
	// Direct is set if the cluster runs our own allocator.
	Direct bool `json:"direct,omitempty"`
	// TargetNamespace is the namespace of the game servers in that cluster. It is empty for the local allocator's entry.
	TargetNamespace string `json:"targetNamespace,omitempty"`
	// FullFor lists, in words, the selectors that it has answered with "no server" three times in a row within a minute.
	FullFor []string `json:"fullFor,omitempty"`
	// RampUp, MaxShare and MaxLatency are the policy's steering, or zero.
	RampUp     time.Duration `json:"rampUpNanos,omitempty"`
	MaxShare   float64       `json:"maxShare,omitempty"`
	MaxLatency time.Duration `json:"maxLatencyNanos,omitempty"`
	// RampProgress is the fraction of its traffic that it takes so far. It is 0 unless its state is [StateRampingUp].
	RampProgress float64 `json:"rampProgress,omitempty"`
	// Attempts and Allocated count from when the policy was loaded.
	Attempts  uint64 `json:"attempts"`
	Allocated uint64 `json:"allocated"`
	// AllocatedHistory is how many servers it allocated in each 15 seconds of the last five minutes, oldest first.
	AllocatedHistory []uint64 `json:"allocatedHistory"`
	// Latency is a moving average over the attempts that allocated.
	Latency time.Duration `json:"latencyNanos"`
	// LastError is what is wrong now, or else why an attempt last failed, at LastErrorAt.
	LastError   string    `json:"lastError,omitempty"`
	LastErrorAt time.Time `json:"lastErrorAt,omitzero"`
	// ClientCertificateExpiry is when the certificate that we present runs out.
	ClientCertificateExpiry time.Time        `json:"clientCertificateExpiry,omitzero"`
	Endpoints               []EndpointStatus `json:"endpoints"`
}

// EndpointStatus is one allocator of a cluster.
type EndpointStatus struct {
	// Address is host:port, or "local".
	Address string `json:"address"`
	// Ejected means that it is tried only after all the others.
	Ejected     bool `json:"ejected"`
	Connections int  `json:"connections"`
	// Error is why the last connection attempt failed, if it did.
	Error                   string    `json:"error,omitempty"`
	ServerCertificateExpiry time.Time `json:"serverCertificateExpiry,omitzero"`
}

// ClusterState sums up a cluster. Later releases may add states.
type ClusterState string

// The states of a cluster.
const (
	// StateReady means that no fault is known.
	StateReady ClusterState = "ready"
	// StateDegraded means that some of its endpoints are ejected, or take no new connections.
	StateDegraded ClusterState = "degraded"
	// StateFull means that its last few answers were all "no server". A cluster
	// that still serves other selectors is not full; see [ClusterStatus.FullFor].
	StateFull ClusterState = "full"
	// StateSlow means that it answers more slowly than its max-latency.
	StateSlow ClusterState = "slow"
	// StateRampingUp means that it is back, and takes only a part of its traffic so far.
	StateRampingUp ClusterState = "ramping"
	// StateDown means that all its endpoints are ejected.
	StateDown ClusterState = "down"
	// StateDrained means that its policy has weight 0.
	StateDrained ClusterState = "drained"
	// StateMisconfigured means that it cannot be dialled, as when its Secret is missing.
	StateMisconfigured ClusterState = "misconfigured"
)

// Status returns the Router's present state. It asks no cluster.
func (r *Router) Status() Status {
	snapshot := r.routes.Snapshot()
	status := Status{
		Clusters:       clusterStatuses(snapshot),
		ConfigHash:     snapshot.Hash,
		OrphanSearches: r.keys.OpenSearches(),
		Capacity:       r.fleetCapacities(snapshot),
		Scaling:        scalingDecisions(r.scaler.Fleets()),
		Fleets:         fleetStatuses(r.telemetry.RecentFleets()),
	}
	for _, problem := range snapshot.Problems {
		status.Problems = append(status.Problems, problem.Error())
	}
	status.Problems = append(status.Problems, r.unknownLabels.problems(snapshot)...)
	status.Stale = errorText(snapshot.Stale)
	if r.store.HasStore() {
		store := r.store.Status()
		status.Store = &StoreStatus{Name: store.Name, Error: errorText(store.Err), AwaySince: store.Since}
		status.Store.EmptiedAt = store.LostAt
		status.Store.Loss = store.Loss
	}
	for _, d := range r.queue.Depths() {
		status.Queues = append(status.Queues, QueueStatus{Namespace: d.Namespace, Fleet: d.Name, Depth: d.Waiters, OldestWait: d.Oldest})
	}
	return status
}

func clusterStatuses(snapshot *routes.Snapshot) []ClusterStatus {
	all := snapshot.All()
	counts := make([]health.Counts, len(all))
	servedAnywhere := map[uint64]bool{}
	for i, route := range all {
		counts[i] = route.Health.Counts()
		for _, kind := range counts[i].Supply.Served {
			servedAnywhere[kind] = true
		}
	}
	clusters := make([]ClusterStatus, len(all))
	for i, route := range all {
		full := counts[i].Supply.LacksAll(servedAnywhere)
		clusters[i] = clusterStatus(route, counts[i], route == snapshot.Local, full)
	}
	return clusters
}

func clusterStatus(route *routes.Route, counts health.Counts, local, full bool) ClusterStatus {
	s := ClusterStatus{
		Name:                    route.Policy.Cluster(),
		Policy:                  route.Policy.Name,
		Namespace:               route.Policy.Namespace,
		Priority:                route.Policy.Priority,
		Weight:                  route.Policy.Weight,
		Direct:                  slices.ContainsFunc(route.Endpoints, (*routes.Endpoint).IsNative),
		TargetNamespace:         route.Policy.TargetNamespace,
		FullFor:                 counts.Supply.FullFor,
		AllocatedHistory:        counts.History,
		RampUp:                  route.Policy.Steering.RampUp,
		MaxShare:                route.Policy.Steering.MaxShare,
		MaxLatency:              route.Policy.Steering.MaxLatency,
		Attempts:                counts.Attempts,
		Allocated:               counts.Allocated,
		Latency:                 counts.Latency,
		LastError:               errorText(counts.LastError),
		LastErrorAt:             counts.LastErrorAt,
		ClientCertificateExpiry: route.ClientCertificateExpiry(),
		Endpoints:               make([]EndpointStatus, len(route.Endpoints)),
	}
	wrongNow := errorText(route.Err)
	for i, endpoint := range route.Endpoints {
		s.Endpoints[i] = endpointStatus(endpoint)
		wrongNow = cmp.Or(s.Endpoints[i].Error, wrongNow)
	}
	if wrongNow != "" {
		s.LastError = wrongNow
		s.LastErrorAt = time.Now()
	}
	best := bestState(route)
	s.State = clusterState(route, local, full, best, s.Endpoints)
	if s.State == StateRampingUp {
		s.RampProgress = best.Ramp
	}
	return s
}

// bestState sums up a cluster by the best of its endpoints that are not ejected.
func bestState(route *routes.Route) health.State {
	best := health.State{Ejected: true, Slow: true}
	for _, endpoint := range route.Endpoints {
		if state := endpoint.Health.State(); !state.Ejected {
			best = health.State{Slow: best.Slow && state.Slow, Ramp: max(best.Ramp, state.Ramp)}
		}
	}
	return best
}

func clusterState(route *routes.Route, local, full bool, best health.State, endpoints []EndpointStatus) ClusterState {
	switch {
	case route.Err != nil:
		return StateMisconfigured
	case route.Policy.Weight == 0 && !local:
		return StateDrained
	case best.Ejected:
		return StateDown
	case full:
		return StateFull
	case best.Slow:
		return StateSlow
	case best.Ramp < 1:
		return StateRampingUp
	case slices.ContainsFunc(endpoints, func(e EndpointStatus) bool { return e.Ejected || e.Error != "" }):
		return StateDegraded
	default:
		return StateReady
	}
}

func endpointStatus(endpoint *routes.Endpoint) EndpointStatus {
	state := endpoint.Backend.State()
	return EndpointStatus{
		Address:                 endpoint.Source,
		Ejected:                 endpoint.Health.State().Ejected,
		Connections:             state.Connections,
		Error:                   errorText(state.Err),
		ServerCertificateExpiry: state.ServerExpiry,
	}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
