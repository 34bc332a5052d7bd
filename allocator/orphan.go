package allocator

import (
	"context"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/journal"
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
	// OrphanMarked has the label allocrouter/orphan=true. "allocctl orphans reap"
	// deletes it, unless a backfill has taken it and cleared that label meanwhile.
	OrphanMarked OrphanState = "marked"
	// OrphanUnmarked was found but not labelled. Players may be on it.
	OrphanUnmarked OrphanState = "unmarked"
	// OrphanUnresolved was not found, and may never have been allocated.
	OrphanUnresolved OrphanState = "unresolved"
)

// startSearch follows up an attempt in the background. lost has what the journal does not know of it.
func (r *Router) startSearch(ctx context.Context, search *journal.Search, lost recovery.Lost) {
	lost.Attempt = search.Labels
	lost.Counted = search.Counted
	lost.Doubtful = search.State == journal.Doubtful
	lost.Cluster = search.Place.Cluster
	lost.Dropped = search.Dropped
	lost.Done = func(finding recovery.Finding) {
		search.Finish(finding, func() { r.reportOrphan(search.Attempt, finding) })
	}
	r.config.logger.Info("searching for the server of a lost reply", "cluster", search.Place.Cluster,
		"namespace", search.Place.PolicyNamespace, "targetNamespace", search.Place.Namespace,
		"attempt", search.Labels.ID, "adopted", lost.Adopted)
	r.searches.Start(ctx, lost)
}

// adoptSearch follows up an attempt of another router.
func (r *Router) adoptSearch(search *journal.Search) {
	lost := recovery.Lost{Finder: r.routes.FinderAt(search.Place, nil), Adopted: true}
	r.startSearch(r.lookupContext(context.Background()), search, lost)
}

// reportOrphan tells the user what the search for an attempt has found.
func (r *Router) reportOrphan(attempt journal.Attempt, finding recovery.Finding) {
	if finding.State == recovery.NoOrphan {
		return
	}
	orphan := Orphan{
		State:     OrphanState(finding.State),
		Reason:    finding.Reason,
		Cluster:   attempt.Place.Cluster,
		Namespace: attempt.Place.Namespace,
		Attempt:   attempt.Labels.ID,
		Key:       attempt.KeyText,
		Server:    finding.Server,
	}
	r.telemetry.CountOrphan(telemetry.Cluster{Name: orphan.Cluster, Namespace: attempt.Place.PolicyNamespace}, string(orphan.State))
	r.config.logger.Warn("orphaned allocation", "state", orphan.State, "reason", orphan.Reason, "cluster", orphan.Cluster,
		"namespace", attempt.Place.PolicyNamespace, "targetNamespace", orphan.Namespace,
		"attempt", orphan.Attempt, "server", orphan.Server.GetGameServerName())
	if r.config.onOrphan != nil {
		r.config.onOrphan(orphan)
	}
}
