package allocator

import (
	"fmt"
	"maps"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// FleetCapacity is what one fleet has in one cluster.
type FleetCapacity struct {
	Cluster string `json:"cluster"`
	// Namespace is that of the requests, and TargetNamespace that of the game servers.
	Namespace       string `json:"namespace"`
	TargetNamespace string `json:"targetNamespace"`
	// Fleet is empty for the servers that belong to none.
	Fleet     string `json:"fleet"`
	Ready     int64  `json:"ready"`
	Allocated int64  `json:"allocated"`
	// FreeCounters and FreeLists are the room in each, summed over those servers.
	FreeCounters map[string]int64 `json:"freeCounters,omitempty"`
	FreeLists    map[string]int64 `json:"freeLists,omitempty"`
}

func (r *Router) fleetCapacities(snapshot *routes.Snapshot) (all []FleetCapacity) {
	type seenFrom struct {
		namespace string
		area      backend.Area
	}
	fromAutoscalers := r.scaler.Capacity()
	listed := map[seenFrom]bool{}
	add := func(route *routes.Route, namespace string) {
		from := seenFrom{namespace, route.Area(namespace)}
		if listed[from] {
			return
		}
		listed[from] = true
		fleets, watched := r.capacity.Fleets(from.area)
		if !watched {
			fleets = fromAutoscalers[from.area]
		}
		for _, fleet := range fleets {
			all = append(all, FleetCapacity{
				Cluster: route.Policy.Cluster(), Namespace: namespace, TargetNamespace: from.area.Namespace,
				Fleet: fleet.GetName(), Ready: fleet.GetReady(), Allocated: fleet.GetAllocated(),
				FreeCounters: maps.Clone(fleet.GetFreeCounters()), FreeLists: maps.Clone(fleet.GetFreeLists()),
			})
		}
	}
	for _, route := range snapshot.Routes {
		add(route, route.Policy.Namespace)
	}
	for _, namespace := range r.capacity.LocalNamespaces() {
		add(snapshot.Local, namespace)
	}
	return all
}

// capacityGauges adds up the fleets of one name in a cluster's target namespaces, which share their series.
func capacityGauges(fleets []FleetCapacity) (gauges []telemetry.Capacity) {
	type series struct {
		cluster telemetry.Cluster
		fleet   string
	}
	index := map[series]int{}
	for _, f := range fleets {
		id := series{telemetry.Cluster{Name: f.Cluster, Namespace: f.Namespace}, f.Fleet}
		if _, known := index[id]; !known {
			index[id] = len(gauges)
			gauges = append(gauges, telemetry.Capacity{
				Cluster: id.cluster, Fleet: f.Fleet, FreeCounters: map[string]int64{}, FreeLists: map[string]int64{},
			})
		}
		sum := &gauges[index[id]]
		sum.Ready += f.Ready
		sum.Allocated += f.Allocated
		for name, free := range f.FreeCounters {
			sum.FreeCounters[name] += free
		}
		for name, free := range f.FreeLists {
			sum.FreeLists[name] += free
		}
	}
	return gauges
}

// explainMissingFleet returns err, unless it calls a fleet full that none of the request's clusters has.
func (r *Router) explainMissingFleet(request *request, err *Error) *Error {
	if err == nil || err.reason != wire.NoCapacity || request.Message == nil || request.OnlyFleet() == "" {
		return err
	}
	lacking := 0
	all := request.clusters(r.routes.Snapshot(), wire.MaxWait)
	for next, ok := all.next(); ok; next, ok = all.next() {
		if !r.capacity.Lacks(next.route.Area(request.Namespace), request.Fleet) {
			return err
		}
		lacking++
	}
	if lacking == 0 {
		return err
	}
	explained := *err
	explained.reason = wire.NoFleet
	explained.detail = fmt.Sprintf("no cluster has a fleet named %.80q", request.Fleet)
	explained.fix = kinds[wire.NoFleet].fix
	return &explained
}
