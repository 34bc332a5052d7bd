package recovery

import (
	"context"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/labels"
	"github.com/allocrouter/allocrouter/internal/outcome"
)

// Keep returns the server of an attempt that may be searched for, here or by
// another router, once no search can mark it any more. It returns nil if it
// cannot make sure of that.
//
// A mark selects by the attempt label, and Keep changes that label. Agones
// updates a server atomically, so one of the two comes first and the other misses.
func Keep(ctx context.Context, finder Finder, attempt labels.Attempt) *allocationpb.AllocationResponse {
	selectors, set := attempt.Keep()
	server, _ := findWithRetries(ctx, finder, selectors, set)
	if labels.Of(server).IsMarked() {
		return nil
	}
	return server
}

// Locate returns a server as it is now, from the reply that a caller was given.
// The outcome is NoCapacity if it is gone, or has gone on to another match.
func Locate(
	ctx context.Context, finder Finder, given *allocationpb.AllocationResponse,
) (*allocationpb.AllocationResponse, outcome.Outcome) {
	server, result := findWithRetries(ctx, finder, labels.Of(given).Selectors(), nil)
	if server == nil {
		return nil, result
	}
	if server.GetGameServerName() != given.GetGameServerName() { // Agones' own retry labelled two
		return nil, outcome.Unknown
	}
	now := labels.Of(server)
	if !now.HasSameMatchAs(labels.Of(given)) && !now.WasShared() {
		return nil, outcome.NoCapacity
	}
	return server, result
}

// Mark marks a server that Locate has just returned, unless it has been allocated since. It reports whether it did.
func Mark(ctx context.Context, finder Finder, server *allocationpb.AllocationResponse) bool {
	marked, _ := findWithRetries(ctx, finder, labels.Of(server).LatestAttempt().LatestSelectors(), labels.Mark())
	return marked != nil
}
