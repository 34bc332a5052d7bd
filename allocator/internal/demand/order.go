package demand

import (
	"cmp"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

// Place is a namespace of game servers in a cluster.
type Place struct {
	Cluster   string `json:"cluster"`
	Namespace string `json:"namespace"`
}

// Choice is one of a call's clusters.
type Choice struct {
	Route *routes.Route
	// Rank is its place in the call's preference.
	Rank int
}

// way is a place as the policies of one namespace lead to it.
type way struct {
	policies string // "" for the local allocator
	Place
}

// wayOf is for a request in namespace. The local allocator goes by the name of a
// policy that stands for it, so that its Fleets have one name for all callers.
func wayOf(snapshot *routes.Snapshot, route *routes.Route, namespace string) way {
	p := &route.Policy
	to := way{policies: p.Namespace, Place: Place{Cluster: p.Cluster(), Namespace: cmp.Or(p.TargetNamespace, namespace)}}
	if p.Namespace == "" {
		if i := slices.IndexFunc(snapshot.Routes, func(r *routes.Route) bool { return len(r.Policy.Endpoints) == 0 }); i >= 0 {
			to.Cluster = snapshot.Routes[i].Policy.Cluster()
		}
	}
	return to
}

// orderOf keeps a call's first cluster, which the weights chose, and sorts those after it by
// name where they rank equally. Ten equal clusters then give ten orders, and not millions.
func orderOf(snapshot *routes.Snapshot, choices []Choice, namespace string) (order []way, hash uint64) {
	rest := choices[min(1, len(choices)):]
	for len(rest) > 0 {
		n := 1
		for n < len(rest) && rest[n].Rank == rest[0].Rank && rest[n].Route.Policy.Priority == rest[0].Route.Policy.Priority {
			n++
		}
		slices.SortFunc(rest[:n], func(a, b Choice) int { return cmp.Compare(a.Route.Policy.Name, b.Route.Policy.Name) })
		rest = rest[n:]
	}
	digest := xxhash.New()
	order = make([]way, len(choices))
	for i, choice := range choices {
		order[i] = wayOf(snapshot, choice.Route, namespace)
		for _, part := range []string{order[i].policies, "/", order[i].Cluster, "/", order[i].Namespace, " "} {
			_, _ = digest.WriteString(part) // it cannot fail
		}
	}
	return order, digest.Sum64()
}

// IsOpen reports whether new matches can take a route: it is not drained, down or misconfigured.
func IsOpen(route *routes.Route) bool {
	isLocal := route.Policy.Namespace == ""
	return (route.Policy.Weight > 0 || isLocal) && !route.IsEjected()
}

// openWays is the ways of the routes that are open.
type openWays struct {
	ways  map[way]bool
	local bool
}

func openWaysOf(snapshot *routes.Snapshot) openWays {
	open := openWays{ways: map[way]bool{}, local: snapshot.Local != nil && IsOpen(snapshot.Local)}
	for _, route := range snapshot.Routes {
		if IsOpen(route) {
			open.ways[wayOf(snapshot, route, route.Policy.Namespace)] = true
		}
	}
	return open
}

func (o openWays) has(w way) bool { return o.ways[w] || w.policies == "" && o.local }

// RoutesTo returns the routes that lead to a place, drained or not.
func RoutesTo(snapshot *routes.Snapshot, place Place) []*routes.Route {
	return slices.DeleteFunc(slices.Clone(snapshot.All()), func(route *routes.Route) bool {
		return wayOf(snapshot, route, cmp.Or(route.Policy.Namespace, place.Namespace)).Place != place
	})
}
