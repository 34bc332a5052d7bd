package allocator

import (
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/health"
	"github.com/allocrouter/allocrouter/allocator/internal/queue"
	"github.com/allocrouter/allocrouter/allocator/internal/routes"
)

// The reasons to leave a cluster out. Those of package health only move it to the end.
const (
	reasonCapped  = "over its max-share"
	reasonWaiters = "older calls wait for it"
)

// candidate is one endpoint that a call may try.
type candidate struct {
	cluster
	endpoint *routes.Endpoint // nil if the route is unusable
	demoted  bool
	// connectTimeout is how long to wait for a connection.
	connectTimeout time.Duration
}

// candidates yields the endpoints of one pass. Those that are expected to fail go to the end.
type candidates struct {
	request  *request
	queue    *queue.Queue // nil for a waiter whose turn it is
	clusters clusters

	// first is the cluster that the policies put first.
	first      *routes.Route
	passedOver []PassedOver

	again   *candidate
	current cluster
	ahead   []*routes.Endpoint // the endpoints of current that are still to come
	// Endpoints that work come before those that are ejected: they answer
	// sooner, and "full" is sometimes false.
	working, ejected []candidate
}

func newCandidates(request *request, snapshot *routes.Snapshot, waiters *queue.Queue, waited time.Duration) candidates {
	return candidates{request: request, queue: waiters, clusters: request.clusters(snapshot, waited)}
}

// candidatesIn yields the endpoints of one cluster that are not ejected, for a call whose turn it is there.
func candidatesIn(request *request, at cluster) candidates {
	only := candidates{clusters: noClusters()}
	for _, endpoint := range at.route.Endpoints {
		if reason := endpoint.Health.Admit(request, request.seed); !reason.IsEjection() {
			only.working = append(only.working, candidate{cluster: at, endpoint: endpoint})
		}
	}
	return only
}

// next returns the next endpoint to try, for a call with that much time left.
func (cs *candidates) next(remaining time.Duration) (candidate, bool) {
	next, ok := cs.nextInOrder()
	if !ok {
		next, ok = cs.nextDemoted()
	}
	for ok && next.demoted && cs.othersWaitFor(next.route) { // a line has formed since it was demoted
		cs.current = next.cluster
		cs.passOver(reasonWaiters)
		cs.skipCluster(next)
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
	if again := cs.again; again != nil {
		cs.again = nil
		return *again, true
	}
	for {
		if next, ok := cs.nextEndpoint(); ok {
			return next, true
		}
		next, ok := cs.clusters.next()
		if !ok {
			return candidate{}, false
		}
		if cs.first == nil {
			cs.first = next.route
		}
		cs.current = next
		switch {
		case next.capped:
			cs.passOver(reasonCapped)
		case next.route.Err != nil:
			return candidate{cluster: next}, true
		case cs.othersWaitFor(next.route):
			cs.passOver(reasonWaiters)
		default:
			cs.ahead = next.route.Endpoints
		}
	}
}

// othersWaitFor reports whether older calls stand in line at a cluster that works, and is full.
func (cs *candidates) othersWaitFor(route *routes.Route) bool {
	hasTurn := cs.queue == nil
	if hasTurn || cs.queue.IsEmpty() || route.IsEjected() {
		return false
	}
	return cs.queue.Holds(route.Demand(&cs.request.Request), route.Health.IsFull(cs.request))
}

// nextEndpoint returns the next endpoint of the current cluster that health admits, and demotes those before it.
func (cs *candidates) nextEndpoint() (candidate, bool) {
	for len(cs.ahead) > 0 {
		next := candidate{cluster: cs.current, endpoint: cs.ahead[0]}
		cs.ahead = cs.ahead[1:]
		reason := next.endpoint.Health.Admit(cs.request, cs.request.seed)
		switch {
		case reason == health.Admitted:
			return next, true
		case reason.IsEjection():
			cs.ejected = append(cs.ejected, next)
		default:
			cs.working = append(cs.working, next)
		}
		if len(cs.ahead) == 0 {
			cs.passOver(string(reason))
		}
	}
	return candidate{}, false
}

func (cs *candidates) passOver(reason string) {
	p := &cs.current.route.Policy
	cs.passedOver = append(cs.passedOver, PassedOver{Cluster: p.Cluster(), Policy: p.Name, Reason: reason})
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

// retryNext gives a candidate one more turn, at once.
func (cs *candidates) retryNext(same candidate) { cs.again = &same }

// retryLast gives a candidate one more turn, at the end.
func (cs *candidates) retryLast(slow candidate) {
	if !slow.demoted {
		cs.ejected = append(cs.ejected, slow)
	}
}
