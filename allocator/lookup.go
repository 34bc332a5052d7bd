package allocator

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// lookup is a request that matches only Allocated servers and has no actions.
// It takes nothing, so it can be repeated.
type lookup struct {
	router    *Router
	route     *route
	namespace string
	options   []grpc.CallOption
	// failed is the last endpoint that gave no answer. It may hang, so it is asked last.
	failed *endpoint
}

func (c *call) lookupAt(route *route, failed *endpoint) *lookup {
	return &lookup{router: c.router, route: route, namespace: c.targetNamespace(route), options: c.detachedOptions(), failed: failed}
}

// find asks the cluster's endpoints that are up, until one answers, and sets
// labels on the server if it is there. A miss is OutcomeNoCapacity.
func (l *lookup) find(ctx context.Context, selectors []*allocationpb.GameServerSelector, labels map[string]string) (*allocationpb.AllocationResponse, Outcome) {
	l.route = l.router.snapshot.Load().successor(l.route)
	req := newRequest(l.namespace, selectors, &allocationpb.MetaPatch{Labels: labels})
	outcome, endpoints := OutcomeNotSent, l.route.endpoints
	first := slices.Index(endpoints, l.failed) + 1
	for _, endpoint := range slices.Concat(endpoints[first:], endpoints[:first]) {
		if endpoint.down() || ended(ctx) != nil {
			continue
		}
		reply, sent, err := endpoint.call(ctx, maxPatience, req, l.options)
		answer := judge(sent, err)
		if answer == OutcomeAllocated || answer == OutcomeNoCapacity {
			return reply, answer
		}
		if l.failed = endpoint; answer != OutcomeNotSent {
			outcome = answer
		}
	}
	return nil, outcome
}
