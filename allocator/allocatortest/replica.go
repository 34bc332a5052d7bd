package allocatortest

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc/status"
)

// maxUnderWay is how many calls a replica of Agones takes from its queue while no
// update ends: one for each of 100 workers, and one that waits for a worker.
const maxUnderWay = 101

// ReplicaStats is what one allocator replica has seen.
type ReplicaStats struct {
	// Calls is how many Allocate calls have arrived, lookups included.
	Calls int
	// Connections is how many connections are open now.
	Connections int
	// Conflicts is how many times it chose a server that another replica got first.
	Conflicts int
}

// Replicas returns the figures of each replica: those behind the first
// endpoint, then those behind the second, and so on.
func (c *Cluster) Replicas() []ReplicaStats {
	stats := make([]ReplicaStats, len(c.replicas))
	for i, r := range c.replicas {
		stats[i].Calls = int(r.calls.Load())
		stats[i].Conflicts = int(r.conflicts.Load())
	}
	for _, open := range c.conns.list() {
		stats[open.replica.index].Connections++
	}
	return stats
}

// replica is one allocator process. What it can see of the servers is in the ledger.
type replica struct {
	index     int
	direct    atomic.Bool
	calls     atomic.Int64
	conflicts atomic.Int64
	hang      gate
	hungCalls atomic.Int64
	lastTurn  atomic.Pointer[turn]
}

// waitOutHang returns nil when the call is to go ahead. A call that is already
// under way does so even if its caller has left. The others are still
// in the queue, where Agones drops them.
func (r *replica) waitOutHang(ctx context.Context, clusterClosed <-chan struct{}) error {
	if !r.hang.isShut() {
		return nil
	}
	position := r.hungCalls.Add(1)
	defer r.hungCalls.Add(-1)
	cancel := ctx.Done()
	if position <= maxUnderWay {
		cancel = clusterClosed
	}
	if !r.hang.wait(cancel) {
		return status.FromContextError(context.Canceled).Err()
	}
	return nil
}
