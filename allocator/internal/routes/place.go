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
	return backend.Demand{Cluster: r.cluster, Namespace: r.targetNamespace(req.Namespace), Selectors: req.SelectorsHash()}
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
