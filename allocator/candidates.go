package allocator

import (
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/health"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
	"github.com/allocrouter/allocrouter/internal/order"
	"github.com/allocrouter/allocrouter/policy"
)

// onlyFirstRoute draws the first route and nothing else.
var onlyFirstRoute = order.NewTable([]policy.Policy{{Weight: 1}})

// candidate is one endpoint that a call may try.
type candidate struct {
	route    *routes.Route
	endpoint *routes.Endpoint // nil if the route is unusable
	// choice is the cluster's place in the call's preference.
	choice  int
	demoted bool
	// connectTimeout is how long to wait for a connection.
	connectTimeout time.Duration
}

// candidates yields the endpoints of one pass. Those that are expected to fail
// go to the end, and are never left out.
type candidates struct {
	request health.Request
	routes  []*routes.Route
	draw    order.Draw
	// first is the cluster that the policies put first.
	first *routes.Route

	current candidate          // the cluster being visited
	ahead   []*routes.Endpoint // its endpoints that are still to come
	// Clusters that work come before endpoints that are ejected: they answer
	// sooner, and "full" is sometimes false.
	working, ejected []candidate
}

func newCandidates(snapshot *routes.Snapshot, req *request, seed uint64) candidates {
	if req.options.LocalOnly {
		return candidates{request: req, routes: []*routes.Route{snapshot.Local}, draw: onlyFirstRoute.Draw(order.Query{}, 0)}
	}
	return candidates{request: req, routes: snapshot.Routes, draw: snapshot.Table.Draw(req.query(), seed)}
}

// next returns the next endpoint to try, for a call with that much time left.
func (cs *candidates) next(remaining time.Duration) (candidate, bool) {
	next, ok := cs.nextInOrder()
	if !ok {
		next, ok = cs.nextDemoted()
	}
	isLast := next.demoted && len(cs.working)+len(cs.ejected) == 0
	if !isLast {
		remaining /= 2 // the other half stays for the clusters after this one
	}
	next.connectTimeout = max(min(routes.MaxConnectTimeout, remaining), time.Millisecond)
	return next, ok
}

func (cs *candidates) nextInOrder() (candidate, bool) {
	for {
		for len(cs.ahead) > 0 {
			next := cs.takeEndpoint()
			if next.endpoint.Health.Admit() == health.Admitted {
				return next, true
			}
			cs.ejected = append(cs.ejected, next)
		}
		pick, ok := cs.draw.Next()
		if !ok {
			return candidate{}, false
		}
		route := cs.routes[pick.Policy]
		cs.current = candidate{route: route, choice: pick.Choice}
		cs.ahead = route.Endpoints
		if cs.first == nil {
			cs.first = route
		}
		if route.Err != nil {
			return cs.current, true
		}
		if route.Health.Admit(cs.request) != health.Admitted {
			cs.demoteCluster()
		}
	}
}

func (cs *candidates) takeEndpoint() candidate {
	next := cs.current
	next.endpoint = cs.ahead[0]
	cs.ahead = cs.ahead[1:]
	return next
}

func (cs *candidates) demoteCluster() {
	for len(cs.ahead) > 0 {
		next := cs.takeEndpoint()
		if next.endpoint.Health.Ejected() {
			cs.ejected = append(cs.ejected, next)
		} else {
			cs.working = append(cs.working, next)
		}
	}
}

func (cs *candidates) nextDemoted() (candidate, bool) {
	from := &cs.working
	if len(*from) == 0 {
		from = &cs.ejected
	}
	if len(*from) == 0 {
		return candidate{}, false
	}
	next := (*from)[0]
	next.demoted = true
	*from = (*from)[1:]
	return next, true
}

// skipCluster leaves out the other endpoints of a cluster that has given its answer.
func (cs *candidates) skipCluster(answered candidate) {
	sameCluster := func(c candidate) bool { return c.route == answered.route }
	cs.ahead = nil
	cs.working = slices.DeleteFunc(cs.working, sameCluster)
	cs.ejected = slices.DeleteFunc(cs.ejected, sameCluster)
}

// retryLast gives a candidate one more turn, at the end.
func (cs *candidates) retryLast(slow candidate) {
	if !slow.demoted {
		cs.ejected = append(cs.ejected, slow)
	}
}
