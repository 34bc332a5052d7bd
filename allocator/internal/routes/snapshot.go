// Package routes compiles policies and Secrets into a [Snapshot], and follows
// their changes. A [Route] is a policy with the means to reach its cluster.
package routes

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/health"
	"github.com/allocrouter/allocrouter/internal/order"
	"github.com/allocrouter/allocrouter/internal/target"
	"github.com/allocrouter/allocrouter/policy"
)

// Snapshot is the policies and credentials in force. It never changes.
type Snapshot struct {
	Table *order.Table
	// Routes are in the order of the Table's policies.
	Routes []*Route
	// Local is nil without a local allocator.
	Local    *Route
	Problems []error
	Stale    error
	// Hash is equal for equal policies and settings.
	Hash string
	// Replaced is closed when another Snapshot is in force.
	Replaced chan struct{}

	byID   map[policyID]*Route
	pooled map[poolID]*pooledBackend
}

type policyID struct{ namespace, name string }

// Route is a policy with the means to reach its cluster.
type Route struct {
	Policy    policy.Policy
	Endpoints []*Endpoint
	// Err is why it has no endpoints.
	Err error
	// Health lasts as long as the policy names the same cluster and target namespace.
	Health *health.Cluster

	cluster uint64 // as in backend.Demand
	targets []target.Target
}

// Endpoint is one allocator of a Route.
type Endpoint struct {
	// Source is a reply's source: host:port, or "local".
	Source  string
	Backend backend.Backend
	Health  *health.Endpoint
	// Recent is set while its replies carry metadata. An Agones that new needs no deprecated forms.
	Recent atomic.Bool
}

// IsNative reports whether our own allocator has lately answered there.
func (e *Endpoint) IsNative() bool { return e.Backend.Service().IsOffered() }

func (r *Route) id() policyID { return policyID{r.Policy.Namespace, r.Policy.Name} }

// IsEjected reports whether none of its endpoints is expected to answer.
func (r *Route) IsEjected() bool {
	return !slices.ContainsFunc(r.Endpoints, func(endpoint *Endpoint) bool { return !endpoint.Health.State().Ejected })
}

// ClientCertificateExpiry is when the certificate that we present runs out, if there is one.
func (r *Route) ClientCertificateExpiry() time.Time {
	if len(r.targets) == 0 || r.targets[0].TLS == nil || len(r.targets[0].TLS.Certificates) == 0 {
		return time.Time{}
	}
	return r.targets[0].TLS.Certificates[0].Leaf.NotAfter
}

// All returns the routes of the policies, and that of the local allocator.
func (s *Snapshot) All() []*Route {
	if s.Local == nil {
		return s.Routes
	}
	return append(slices.Clip(s.Routes), s.Local)
}

// Labels returns those of a policy, or nil if there is no such policy.
func (s *Snapshot) Labels(namespace, name string) map[string]string {
	if route := s.byID[policyID{namespace, name}]; route != nil {
		return route.Policy.Labels
	}
	return nil
}

// successor returns a route that now leads to the cluster of old, whose policy
// may have been renamed, or deleted and put back. It is old if there is none.
func (s *Snapshot) successor(old *Route) *Route {
	for _, likely := range []*Route{s.byID[old.id()], s.Local} {
		if old.leadsToSameCluster(likely) {
			return likely
		}
	}
	if i := slices.IndexFunc(s.Routes, old.leadsToSameCluster); i >= 0 {
		return s.Routes[i]
	}
	return old
}

func (r *Route) leadsToSameCluster(other *Route) bool {
	if other == nil || other.Policy.Namespace != r.Policy.Namespace {
		return false
	}
	return other.Policy.Cluster() == r.Policy.Cluster() || slices.Equal(other.Policy.Endpoints, r.Policy.Endpoints)
}
