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
	Namespace string   `json:"namespace"`
	Fleet     string   `json:"fleet"`
	Calls     Outcomes `json:"calls"`
	// Clusters has the attempts, by the cluster's name.
	Clusters map[string]Outcomes `json:"clusters"`
}

// Outcomes counts calls or attempts by how they ended.
type Outcomes struct {
	Allocated  uint64 `json:"allocated"`
	NoCapacity uint64 `json:"noCapacity"`
	Failed     uint64 `json:"failed"`
}

func (o Outcomes) unserved() uint64 { return o.NoCapacity + o.Failed }

func fleetStatuses(recent []telemetry.FleetOutcomes) []FleetStatus {
	var fleets []FleetStatus
	for _, f := range recent {
		fleet := FleetStatus{Namespace: f.Fleet.Namespace, Fleet: f.Fleet.Name, Calls: Outcomes(f.Calls), Clusters: map[string]Outcomes{}}
		for cluster, attempts := range f.Clusters {
			fleet.Clusters[cluster] = Outcomes(attempts)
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
