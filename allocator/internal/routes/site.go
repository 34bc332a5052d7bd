package routes

import (
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
)

// MaxConnectTimeout is the longest that a request waits for a connection to one endpoint.
const MaxConnectTimeout = time.Second

// Site is the way back to a place, for questions about a server that is there.
// It follows whichever policy leads there at the time. It is not safe for concurrent use.
type Site struct {
	backend.Place
	Options backend.Options
	// EvenIfDown includes the endpoints that are known not to connect, for a caller with no other way.
	EvenIfDown bool

	follower *Follower
	route    *Route
	failed   *Endpoint
}

// Site returns the site of a request in namespace that goes to endpoint.
func (f *Follower) Site(route *Route, endpoint *Endpoint, namespace string, opts []grpc.CallOption) *Site {
	return f.site(route, route.Place(endpoint, namespace), opts)
}

// SiteAt returns the site of a place. While no policy leads there, it has no endpoints.
func (f *Follower) SiteAt(place backend.Place, opts []grpc.CallOption) *Site {
	p := policy.Policy{Namespace: place.PolicyNamespace, Name: place.Policy, ClusterName: place.Cluster}
	if place.Endpoint != wire.LocalSource {
		p.Endpoints = []string{place.Endpoint}
	}
	return f.site(&Route{Policy: p}, place, opts)
}

func (f *Follower) site(route *Route, place backend.Place, opts []grpc.CallOption) *Site {
	return &Site{Place: place, Options: backend.Options{GRPC: opts, ConnectTimeout: MaxConnectTimeout}, follower: f, route: route}
}

// Endpoints returns the endpoints to ask, in order.
func (s *Site) Endpoints() []*Endpoint {
	s.route = s.follower.Snapshot().successor(s.route)
	all := s.route.Endpoints
	first := slices.Index(all, s.failed) + 1
	return slices.DeleteFunc(slices.Concat(all[first:], all[:first]), func(endpoint *Endpoint) bool {
		return endpoint.Health.Down() && !s.EvenIfDown
	})
}

// Failed notes that an endpoint gave no answer. It may hang, so it is asked last from now on.
func (s *Site) Failed(endpoint *Endpoint) { s.failed = endpoint }
