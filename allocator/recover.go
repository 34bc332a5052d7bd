package allocator

import (
	"context"
	"time"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

const (
	// A first miss can be a replica whose cache lags, or an update still under way.
	recoveryMisses = 2
	recoveryTries  = 6
	recoveryPause  = 50 * time.Millisecond
)

// timeForLookups leaves at least half of the call's time for other clusters.
func (c *call) timeForLookups() time.Duration {
	return min(c.router.config.attemptTimeout, c.remaining(time.Now())) / 2
}

// recoverReply looks for the server of an attempt whose reply was lost, while the caller waits.
func (c *call) recoverReply(ctx context.Context, at stop, stamp stamp, timedOut bool) *allocationpb.AllocationResponse {
	allowed := c.timeForLookups()
	if timedOut { // the lookup is likely to hang as the request did
		allowed = min(allowed, maxPatience)
	}
	ctx, cancel := context.WithTimeout(ctx, allowed)
	defer cancel()
	lookup, misses := c.lookupAt(at.route, at.endpoint), 0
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
		if pause == 0 {
			continue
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
	req := newRequest(c.targetNamespace(at.route), stamp.keySelectors(), &allocationpb.MetaPatch{Labels: map[string]string{orphanLabel: ""}})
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

// clearStaleLabels is for a server that went back to Ready with its labels. An
// old key would send a stranger to the new match, and an old orphan mark would
// get it reaped. It reports whether the server is safe to give out.
func (c *call) clearStaleLabels(ctx context.Context, at stop, stamp stamp, reply *allocationpb.AllocationResponse) bool {
	labels := reply.GetMetadata().GetLabels()
	if stamp.shared || labels[orphanLabel] == "" && (labels[keyLabel] == "" || stamp.key != "") {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeForLookups())
	defer cancel()
	lookup := c.lookupAt(at.route, nil)
	for range recoveryMisses {
		if cleared, _ := lookup.find(ctx, stamp.selectors(), map[string]string{orphanLabel: "", keyLabel: stamp.key}); cleared != nil {
			reply.Metadata = cleared.GetMetadata()
			return true
		}
	}
	c.router.config.logger.Warn("a reused game server keeps labels from its last match", "cluster", at.route.policy.Cluster(), "server", reply.GetGameServerName())
	return labels[orphanLabel] == ""
}
