package allocator

import (
	"context"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	// A first miss can be a replica whose cache lags, or an update still under way.
	recoveryMisses = 2
	recoveryTries  = 6
	recoveryPause  = 50 * time.Millisecond
)

// lookup is a request that matches only Allocated servers and has no actions.
// It takes nothing, so it can be repeated.
type lookup struct {
	route     *route
	namespace string
	options   []grpc.CallOption
}

func (c *call) lookupAt(route *route) lookup {
	return lookup{route: route, namespace: c.targetNamespace(route), options: c.detachedOptions()}
}

// find asks the cluster's endpoints that are up, until one answers, and sets
// labels on the server if it is there. A miss is OutcomeNoCapacity.
func (l lookup) find(ctx context.Context, selectors []*allocationpb.GameServerSelector, labels map[string]string) (*allocationpb.AllocationResponse, Outcome) {
	req := newRequest(l.namespace, selectors, &allocationpb.MetaPatch{Labels: labels})
	outcome := OutcomeNotSent
	for _, endpoint := range l.route.endpoints {
		if endpoint.down() {
			continue
		}
		reply, sent, err := endpoint.call(ctx, maxPatience, req, l.options)
		if answer := judge(sent, err); answer == OutcomeAllocated || answer == OutcomeNoCapacity {
			return reply, answer
		} else if answer != OutcomeNotSent {
			outcome = answer
		}
	}
	return nil, outcome
}

// recoverReply looks for the server of an attempt whose reply was lost, while
// the caller waits. It leaves at least half of the time for other clusters.
func (c *call) recoverReply(ctx context.Context, at stop, stamp stamp, timedOut bool) *allocationpb.AllocationResponse {
	allowed := min(c.router.config.attemptTimeout, c.remaining(time.Now())) / 2
	if timedOut { // the lookup is likely to hang as the request did
		allowed = min(allowed, maxPatience)
	}
	ctx, cancel := context.WithTimeout(ctx, allowed)
	defer cancel()
	lookup, misses := c.lookupAt(at.route), 0
	for try := range recoveryTries {
		reply, outcome := lookup.find(ctx, stamp.selectors(), nil)
		pause := recoveryPause
		switch outcome {
		case OutcomeNoCapacity:
			misses++
		case OutcomeUnknown: // at first, most likely a connection that died with the request's
			pause = recoveryPause * time.Duration(try*try) / 10
		}
		if reply != nil || misses == recoveryMisses || !rules[outcome].retry && outcome != OutcomeNoCapacity || outcome == OutcomeNotSent {
			return reply
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// findByKey looks for the server of an earlier call with the same key. Other
// requests do that in the allocation itself, but there a hit would apply the
// counter actions a second time. OutcomeNoCapacity means that there is none.
func (c *call) findByKey(ctx context.Context, at stop, stamp stamp) (*allocationpb.AllocationResponse, Outcome, error) {
	req := newRequest(c.targetNamespace(at.route), stamp.keySelectors(), nil)
	reply, sent, err := at.endpoint.call(ctx, at.patience, req, c.grpcOptions)
	switch outcome := judge(sent, err); outcome {
	case OutcomeAllocated:
		return reply, OutcomeRecovered, nil
	case OutcomeUnknown: // of the lookup; the request itself has not left
		c.router.strike(at, suspect, err)
		return nil, OutcomeNotSent, err
	default:
		return nil, outcome, err
	}
}

// clearStaleLabels is for a server that was used before. An old orphan mark
// would get the new match reaped, and an old key would send a stranger to it.
func (c *call) clearStaleLabels(ctx context.Context, at stop, stamp stamp, reply *allocationpb.AllocationResponse) {
	labels := reply.GetMetadata().GetLabels()
	staleKey := !stamp.shared && labels[keyLabel] != stamp.key
	if len(labels) == 0 || labels[orphanLabel] == "" && (!staleKey || stamp.key != "") {
		return
	}
	patch := map[string]string{orphanLabel: ""}
	if staleKey {
		patch[keyLabel] = stamp.key
	}
	ctx, cancel := context.WithTimeout(ctx, min(c.router.config.attemptTimeout, c.remaining(time.Now()))/2)
	defer cancel()
	for range recoveryMisses {
		if cleared, _ := c.lookupAt(at.route).find(ctx, stamp.selectors(), patch); cleared != nil {
			reply.Metadata = cleared.GetMetadata()
			return
		}
	}
	c.router.config.logger.Warn("a reused game server keeps labels from its last match", "cluster", at.route.policy.Cluster(), "server", reply.GetGameServerName())
}
