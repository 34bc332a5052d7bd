package allocator

import (
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/keys"
)

// Orphan is a game server that was, or may have been, allocated for a caller
// who never got it.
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

// OrphanState says what is known of an orphan. It is a string, such as "marked", which also appears in metrics and the log.
type OrphanState = keys.OrphanState

// The states of an orphan.
const (
	// OrphanMarked has the label allocrouter/orphan=true. "allocctl orphans reap"
	// deletes it, unless a backfill has taken it and cleared that label meanwhile.
	OrphanMarked = keys.Marked
	// OrphanReleased was given back by our own allocator: the server is shut down, or the room is free again.
	OrphanReleased = keys.Released
	// OrphanUnmarked was found but not labelled. Players may be on it.
	OrphanUnmarked = keys.Unmarked
	// OrphanUnresolved was not found, and may never have been allocated.
	OrphanUnresolved = keys.Unresolved
)

// WithOrphanHandler has handle called for each server that may have been
// allocated and given to nobody. It is called from many goroutines, now and
// then from within Allocate, so it must be quick and must not call Close.
func WithOrphanHandler(handle func(Orphan)) Option {
	return option(func(c *config) {
		c.onOrphan = nil
		if handle != nil {
			c.onOrphan = func(orphan keys.Orphan) { handle(Orphan(orphan)) }
		}
	})
}
