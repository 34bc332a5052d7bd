package allocator

import (
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/recovery"
	"github.com/allocrouter/allocrouter/allocator/internal/telemetry"
)

// Orphan is a game server that was, or may have been, allocated for a caller
// who never got it. The Router never deletes one.
type Orphan struct {
	State OrphanState
	// Reason says in words why it is in that state.
	Reason string
	// Cluster and Namespace are where the game server is.
	Cluster, Namespace string
	// Attempt is the value of its allocrouter/attempt label, as in [Attempt.ID].
	Attempt string
	// Key is the call's idempotency key, if it had one.
	Key string
	// Server is nil if the state is OrphanUnresolved.
	Server *allocationpb.AllocationResponse
}

// OrphanState says what is known of an orphan.
type OrphanState string

// The states of an orphan.
const (
	// OrphanMarked has the label allocrouter/orphan=true, and is safe to delete.
	OrphanMarked OrphanState = "marked"
	// OrphanUnmarked was found but not labelled. Players may be on it.
	OrphanUnmarked OrphanState = "unmarked"
	// OrphanUnresolved was not found, and may never have been allocated.
	OrphanUnresolved OrphanState = "unresolved"
)

// reportOrphan completes orphan with what its search found, and tells the user.
func (r *Router) reportOrphan(cluster telemetry.Cluster, orphan Orphan, finding recovery.Finding) {
	if finding.State == recovery.NoOrphan {
		return
	}
	orphan.State = OrphanState(finding.State)
	orphan.Reason = finding.Reason
	orphan.Server = finding.Server
	r.telemetry.CountOrphan(cluster, string(orphan.State))
	r.config.logger.Warn("orphaned allocation", "state", orphan.State, "reason", orphan.Reason, "cluster", orphan.Cluster,
		"namespace", orphan.Namespace, "attempt", orphan.Attempt, "server", orphan.Server.GetGameServerName())
	if r.config.onOrphan != nil {
		r.config.onOrphan(orphan)
	}
}
