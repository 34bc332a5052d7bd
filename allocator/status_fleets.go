package allocator

import (
	"cmp"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
)

// FleetStatus is how the requests for one fleet have fared in the last five minutes.
type FleetStatus struct {
	// Namespace is that of the requests, and Fleet is as in [QueueStatus]. Both
	// are "(other)" for the fleets past a limit, and for calls that asked no cluster.
	Namespace string        `json:"namespace"`
	Fleet     string        `json:"fleet"`
	Calls     OutcomeCounts `json:"calls"`
	// Clusters has the attempts, by the cluster's name.
	Clusters map[string]OutcomeCounts `json:"clusters"`
}

// OutcomeCounts counts calls or attempts by how they ended.
type OutcomeCounts struct {
	Allocated  uint64 `json:"allocated"`
	NoCapacity uint64 `json:"noCapacity"`
	Failed     uint64 `json:"failed"`
}

func (o OutcomeCounts) unserved() uint64 { return o.NoCapacity + o.Failed }

func fleetStatuses(recent []telemetry.FleetOutcomes) []FleetStatus {
	var fleets []FleetStatus
	for _, f := range recent {
		fleet := FleetStatus{Namespace: f.Fleet.Namespace, Fleet: f.Fleet.Name, Calls: OutcomeCounts(f.Calls)}
		fleet.Clusters = map[string]OutcomeCounts{}
		for cluster, attempts := range f.Clusters {
			fleet.Clusters[cluster] = OutcomeCounts(attempts)
		}
		fleets = append(fleets, fleet)
	}
	slices.SortFunc(fleets, func(a, b FleetStatus) int {
		return cmp.Or(
			cmp.Compare(b.Calls.unserved(), a.Calls.unserved()),
			cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Fleet, b.Fleet))
	})
	return fleets
}
