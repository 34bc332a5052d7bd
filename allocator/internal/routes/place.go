package routes

import (
	"cmp"
	"slices"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
)

// Place is where a game server is, in words that outlast a Snapshot and that another router understands.
type Place struct {
	PolicyNamespace string
	Policy          string
	Cluster         string
	// Endpoint is the Source of the endpoint that was asked.
	Endpoint string
	// Namespace is that of the game server.
	Namespace string
}

// Place returns where a request in namespace gets its server through endpoint.
func (r *Route) Place(endpoint *Endpoint, namespace string) Place {
	return Place{
		PolicyNamespace: r.Policy.Namespace,
		Policy:          r.Policy.Name,
		Cluster:         r.Policy.Cluster(),
		Endpoint:        endpoint.Source,
		Namespace:       cmp.Or(r.Policy.TargetNamespace, namespace),
	}
}

// PlacesOf returns the places that a reply with that source can have come from.
func (s *Snapshot) PlacesOf(source string) (places []Place) {
	for _, route := range s.Routes {
		for _, endpoint := range route.Endpoints {
			place := route.Place(endpoint, "")
			isListed := func(other Place) bool { return other.Namespace == place.Namespace }
			if endpoint.Source == source && !slices.ContainsFunc(places, isListed) {
				places = append(places, place)
			}
		}
	}
	return places
}

// FinderAt returns a Finder for a place. While no policy leads there, its lookups are not sent.
func (f *Follower) FinderAt(place Place, options []grpc.CallOption) *Finder {
	p := policy.Policy{Namespace: place.PolicyNamespace, Name: place.Policy, ClusterName: place.Cluster}
	if place.Endpoint != wire.LocalSource {
		p.Endpoints = []string{place.Endpoint}
	}
	return f.Finder(&Route{Policy: p}, place.Namespace, nil, options)
}
