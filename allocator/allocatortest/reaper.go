package allocatortest

import (
	"time"

	"github.com/allocrouter/allocrouter/internal/wire"
)

// dateMargin allows for a mark's date, which may be a second late, and for the
// API server, which keeps the time of a return to Ready in whole seconds.
const dateMargin = 2 * time.Second

// Reapable returns the servers that "allocctl orphans reap" would delete now.
func (c *Cluster) Reapable() []GameServer { return c.ledger.snapshot((*GameServer).IsReapable) }

// Reap deletes the [Cluster.Reapable] servers, and returns them as they were.
func (c *Cluster) Reap() []GameServer {
	var reaped []GameServer
	for _, seen := range c.Reapable() {
		if gs, removed := c.ledger.removeIf(seen.Name, (*GameServer).IsReapable); removed {
			reaped = append(reaped, gs)
		}
	}
	return reaped
}

// IsReapable reports whether the server is marked by a router, and certainly still
// holds the allocation that was marked. That is so in its first match, and in a
// later one if the mark's date is 2 s or more after the server returned to Ready.
func (gs *GameServer) IsReapable() bool {
	if !gs.Allocated || gs.Labels[orphanLabel] != "true" {
		return false
	}
	marked, _ := time.Parse(time.RFC3339Nano, gs.Annotations[wire.AllocatedAtAnnotation])
	return gs.Matches == 1 || !gs.ReadyAt.Truncate(time.Second).Add(dateMargin).After(marked)
}
