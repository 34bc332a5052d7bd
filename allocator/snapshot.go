package allocator

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/allocrouter/allocrouter/internal/order"
	"github.com/allocrouter/allocrouter/internal/wire"
	"github.com/allocrouter/allocrouter/policy"
	"github.com/allocrouter/allocrouter/transport"
)

// snapshot is the policies and credentials in force, compiled. It never changes.
type snapshot struct {
	table    *order.Table
	routes   []*route // in the table's order
	byID     map[policyID]*route
	local    *route // nil without a local allocator
	links    map[linkID]*link
	problems []error
	stale    error
}

// onlyLocal draws the first route and nothing else.
var onlyLocal = order.NewTable([]policy.Policy{{Weight: 1}})

type policyID struct{ namespace, name string }

// route is a policy with the means to reach its cluster.
type route struct {
	policy    policy.Policy
	targets   []transport.Target
	err       error // why it has no endpoints
	endpoints []*endpoint
	tally     *tally
}

func (r *route) id() policyID { return policyID{r.policy.Namespace, r.policy.Name} }

// linkID is what policies must have in common to share connections.
type linkID struct {
	address, namespace, secret, serverCA string
	tls                                  policy.TLS
}

// link is the pooled connections to one address.
type link struct {
	*transport.Endpoint
	address string
	// owner is the first policy that uses it, and speaks for it in logs and metrics.
	owner atomic.Pointer[route]
}

// install gives the routes of next their endpoints, keeping the connections and
// the records that carry over, and puts next in force.
func (r *Router) install(next *snapshot) {
	previous := r.snapshot.Load()
	next.links = map[linkID]*link{}
	if next.local != nil {
		r.connect(next.local, previous.local, previous, next)
	}
	policies := make([]policy.Policy, len(next.routes))
	for i, route := range next.routes {
		policies[i] = route.policy
		r.connect(route, previous.byID[route.id()], previous, next)
	}
	next.table = order.NewTable(policies)
	r.snapshot.Store(next)

	for id, link := range previous.links {
		if next.links[id] == nil {
			link.Close()
		}
	}
	// The preferred clusters first, in case the pool has no room for all.
	byPriority := func(a, b *route) int { return cmp.Compare(a.policy.Priority, b.policy.Priority) }
	for _, route := range slices.SortedStableFunc(slices.Values(next.all()), byPriority) {
		for _, endpoint := range route.endpoints {
			if endpoint.link != nil && (route.policy.Weight > 0 || route == next.local) {
				endpoint.link.Warm()
			}
		}
	}
}

func (r *Router) connect(to, old *route, previous, next *snapshot) {
	p := &to.policy
	if old == nil || old.policy.Cluster() != p.Cluster() || old.policy.TargetNamespace != p.TargetNamespace {
		old = &route{tally: &tally{lookups: semaphore.NewWeighted(maxLookups)}}
	}
	to.tally = old.tally
	add := func(source string, link *link) {
		if i := slices.IndexFunc(old.endpoints, func(e *endpoint) bool { return e.source == source && e.link == link }); i >= 0 {
			to.endpoints = append(to.endpoints, old.endpoints[i])
		} else {
			to.endpoints = append(to.endpoints, &endpoint{source: source, link: link, client: r.config.localClient})
		}
	}
	switch {
	case to.err != nil:
	case to == next.local && len(to.targets) == 0:
		add(wire.LocalSource, nil)
	case to == next.local:
		add(wire.LocalSource, r.link(to, to.targets[0], previous, next))
	case len(to.targets) == 0:
		add(wire.LocalSource, next.local.endpoints[0].link)
	default:
		for _, target := range to.targets {
			add(target.Address, r.link(to, target, previous, next))
		}
	}
}

func (r *Router) link(user *route, target transport.Target, previous, next *snapshot) *link {
	p := &user.policy
	id := linkID{address: target.Address, namespace: p.Namespace, secret: p.SecretName, serverCA: string(p.ServerCA), tls: p.TLS}
	if shared := next.links[id]; shared != nil {
		return shared
	}
	l := previous.links[id]
	if l == nil {
		l = &link{address: target.Address}
		l.Endpoint = r.pool.Endpoint(target, func(cause error) { r.linkChanged(l, cause) })
	}
	l.owner.Store(user)
	l.Update(target)
	next.links[id] = l
	return l
}

func (r *Router) linkChanged(l *link, cause error) {
	owner := l.owner.Load()
	log := r.config.logger.With("cluster", owner.policy.Cluster(), "policy", owner.policy.Name, "endpoint", l.address)
	switch {
	case cause == nil:
		log.Info("endpoint is back")
	case l.Down():
		r.telemetry.countEjection(owner)
		log.Warn("endpoint ejected: it cannot be reached", "error", cause)
	default:
		log.Warn("endpoint takes no new connections; the open ones still serve", "error", cause)
	}
}

// all returns the routes of the policies, and that of the local allocator.
func (s *snapshot) all() []*route {
	if s.local == nil {
		return s.routes
	}
	return append(slices.Clip(s.routes), s.local)
}

// successor returns a route that now leads to the cluster of old, whose policy
// may have been renamed, or deleted and put back. It is old if there is none.
func (s *snapshot) successor(old *route) *route {
	leadsThere := func(r *route) bool {
		return r != nil && r.policy.Namespace == old.policy.Namespace &&
			(r.policy.Cluster() == old.policy.Cluster() || slices.Equal(r.policy.Endpoints, old.policy.Endpoints))
	}
	for _, same := range []*route{s.byID[old.id()], s.local} {
		if leadsThere(same) {
			return same
		}
	}
	if i := slices.IndexFunc(s.routes, leadsThere); i >= 0 {
		return s.routes[i]
	}
	return old
}

func (s *snapshot) noPolicy(query order.Query) *failure {
	detail := s.table.WhyNone(query)
	if len(s.problems) > 0 {
		detail += fmt.Sprintf(" (the router's status lists %d problems with its policies)", len(s.problems))
	}
	return &failure{reason: wire.NoPolicy, detail: detail}
}

var errNoLocal = errors.New("it has no allocationEndpoints, which means the local cluster, and the router has no local allocator (fix: add endpoints, or give the router one)")
