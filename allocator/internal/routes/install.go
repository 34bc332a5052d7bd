package routes

import (
	"cmp"
	"crypto/sha256"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/health"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
	"github.com/allocrouter/allocrouter/internal/order"
	"github.com/allocrouter/allocrouter/internal/target"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

// install gives the routes of next their endpoints, keeping the connections and
// the health that carry over, and puts next in force.
func (f *Follower) install(next *Snapshot) {
	previous := f.Snapshot()
	next.pooled = map[poolID]*pooledBackend{}
	if next.Local != nil {
		f.connect(next.Local, previous.Local, previous, next)
	}
	policies := make([]policy.Policy, len(next.Routes))
	for i, route := range next.Routes {
		policies[i] = route.Policy
		f.connect(route, previous.byID[route.id()], previous, next)
	}
	next.Table = order.NewTable(policies)
	next.Hash = hash(f.config.Settings, next)
	next.Replaced = make(chan struct{})
	f.snapshot.Store(next)
	close(previous.Replaced)
	f.announce(previous, next)

	for id, pooled := range previous.pooled {
		if next.pooled[id] == nil {
			pooled.Close()
		}
	}
	next.warm()
}

// warm opens the preferred clusters' connections first, in case the pool has no room for all.
func (s *Snapshot) warm() {
	byPriority := func(a, b *Route) int { return cmp.Compare(a.Policy.Priority, b.Policy.Priority) }
	for _, route := range slices.SortedStableFunc(slices.Values(s.All()), byPriority) {
		if route.Policy.Weight == 0 && route != s.Local {
			continue
		}
		for _, endpoint := range route.Endpoints {
			if pooled, ok := endpoint.Backend.(*pooledBackend); ok {
				pooled.Warm()
			}
		}
	}
}

// connect gives route its endpoints. old is the route of that name in previous, if any.
func (f *Follower) connect(route, old *Route, previous, next *Snapshot) {
	if old == nil || old.Policy.Cluster() != route.Policy.Cluster() || old.Policy.TargetNamespace != route.Policy.TargetNamespace {
		old = &Route{Health: new(health.Cluster)}
	}
	route.Health = old.Health
	route.cluster = clusterHash(&route.Policy)
	route.Health.Steer(&route.Policy)
	switch {
	case route.Err != nil:
	case route == next.Local && len(route.targets) == 0:
		f.addEndpoint(route, old, wire.LocalSource, f.localClient)
	case route == next.Local:
		f.addEndpoint(route, old, wire.LocalSource, f.pooledBackend(&route.Policy, route.targets[0], previous, next))
	case len(route.targets) == 0:
		f.addEndpoint(route, old, wire.LocalSource, next.Local.Endpoints[0].Backend)
	default:
		for _, to := range route.targets {
			f.addEndpoint(route, old, to.Address, f.pooledBackend(&route.Policy, to, previous, next))
		}
	}
}

func (f *Follower) addEndpoint(route, old *Route, source string, through backend.Backend) {
	for _, endpoint := range old.Endpoints {
		if endpoint.Source == source && endpoint.Backend == through {
			route.Endpoints = append(route.Endpoints, endpoint)
			return
		}
	}
	p := &route.Policy
	prober, _ := through.(health.Prober)
	endpointHealth := route.Health.NewEndpoint(prober, func(cause error) { f.healthChanged(p, source, cause) })
	route.Endpoints = append(route.Endpoints, &Endpoint{Source: source, Backend: through, Health: endpointHealth})
}

func (f *Follower) pooledBackend(p *policy.Policy, to target.Target, previous, next *Snapshot) *pooledBackend {
	id := poolID{address: to.Address, namespace: p.Namespace, secret: p.SecretName, serverCA: sha256.Sum256(p.ServerCA), tls: p.TLS}
	if shared := next.pooled[id]; shared != nil {
		return shared
	}
	pooled := previous.pooled[id]
	if pooled == nil {
		pooled = &pooledBackend{address: to.Address}
		endpoint := f.pool.Endpoint(transport.Target(to), func(cause error) { f.connectionChanged(pooled, cause) })
		pooled.Pooled = backend.NewPooled(endpoint)
	}
	pooled.owner.Store(p)
	pooled.Update(transport.Target(to))
	next.pooled[id] = pooled
	return pooled
}

func (f *Follower) healthChanged(p *policy.Policy, source string, cause error) {
	log := f.config.Logger.With("cluster", p.Cluster(), "policy", p.Name, "endpoint", source)
	if cause == nil {
		log.Info("endpoint allocates again")
		return
	}
	f.config.Telemetry.CountEjection(telemetry.ClusterOf(p))
	log.Warn("endpoint ejected: it fails allocations", "error", cause)
}
