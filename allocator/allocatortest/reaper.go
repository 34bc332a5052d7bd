package allocatortest

import "time"

// What a router writes on a server that it marks for the reaper.
const (
	orphanLabel = "allocrouter/orphan"
	allocatedAt = "allocrouter/allocated-at"
)

// Reapable returns the servers that "allocctl orphans reap" would delete now.
// Those are the Allocated servers that a router has marked, and that have not
// been made Ready since the marked allocation.
func (c *Cluster) Reapable() []GameServer { return c.ledger.snapshot((*GameServer).isReapable) }

// Reap deletes the [Cluster.Reapable] servers, and returns them as they were.
func (c *Cluster) Reap() []GameServer {
	var reaped []GameServer
	for _, seen := range c.Reapable() {
		if gs, removed := c.ledger.removeIf(seen.Name, (*GameServer).isReapable); removed {
			reaped = append(reaped, gs)
		}
	}
	return reaped
}

func (gs *GameServer) isReapable() bool {
	if !gs.Allocated || gs.Labels[orphanLabel] != "true" {
		return false
	}
	marked, err := time.Parse(time.RFC3339Nano, gs.Annotations[allocatedAt])
	// The API server keeps the time of the return to Ready in whole seconds.
	return err == nil && !gs.ReadyAt.Truncate(time.Second).After(marked)
}
