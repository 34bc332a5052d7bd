package routes

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/policy"
)

// Place returns where a request in namespace gets its server through endpoint.
func (r *Route) Place(endpoint *Endpoint, namespace string) backend.Place {
	return backend.Place{
		PolicyNamespace: r.Policy.Namespace,
		Policy:          r.Policy.Name,
		Cluster:         r.Policy.Cluster(),
		Endpoint:        endpoint.Source,
		Namespace:       r.targetNamespace(namespace),
	}
}

// Demand returns what req asks of the route's cluster.
func (r *Route) Demand(req *backend.Request) backend.Demand {
	return backend.Demand{Area: r.Area(req.Namespace), Selectors: req.SelectorsHash()}
}

// Area returns where a request in namespace gets its server.
func (r *Route) Area(namespace string) backend.Area {
	return backend.Area{Cluster: r.cluster, Namespace: r.targetNamespace(namespace)}
}

// targetNamespace is the request's own for the local allocator, which has no policy.
func (r *Route) targetNamespace(ofRequest string) string {
	return cmp.Or(r.Policy.TargetNamespace, ofRequest)
}

func clusterHash(p *policy.Policy) uint64 {
	if len(p.Endpoints) == 0 || p.Namespace == "" { // there is one local cluster, whatever it is called
		return 0
	}
	return xxhash.Sum64(fmt.Append(nil, p.Cluster(), p.Endpoints))
}

// PlacesOf returns the places that a reply with that source can have come from.
func (s *Snapshot) PlacesOf(source string) (places []backend.Place) {
	for _, route := range s.Routes {
		for _, endpoint := range route.Endpoints {
			place := route.Place(endpoint, "")
			isListed := func(other backend.Place) bool { return other.Namespace == place.Namespace }
			if endpoint.Source == source && !slices.ContainsFunc(places, isListed) {
				places = append(places, place)
			}
		}
	}
	return places
}

// NativePlaces returns the places with our own allocator in which a request in namespace can have got its server.
func (s *Snapshot) NativePlaces(namespace string) (places []backend.Place) {
	listed := map[backend.Area]bool{}
	for _, route := range s.All() {
		if route != s.Local && route.Policy.Namespace != namespace || listed[route.Area(namespace)] {
			continue
		}
		if i := slices.IndexFunc(route.Endpoints, (*Endpoint).IsNative); i >= 0 {
			listed[route.Area(namespace)] = true
			places = append(places, route.Place(route.Endpoints[i], namespace))
		}
	}
	return places
}
