package allocatortest

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
)

// The methods here play the games, and the cluster's other clients. Those that
// take a server's name do nothing if there is no such server.

// Release deletes a game server, as Agones does when its game calls Shutdown.
func (c *Cluster) Release(name string) {
	c.ledger.removeIf(name, func(*GameServer) bool { return true })
}

// Crash makes a game server Unhealthy. No request finds it any more, but it
// stays among [Cluster.Servers] until [Cluster.Release] deletes it.
func (c *Cluster) Crash(name string) {
	c.ledger.change(name, func(gs *GameServer) {
		gs.Allocated = false
		gs.Unhealthy = true
	})
}

// ReturnToReady ends the match on an Allocated server, as a game does that calls
// Ready to be used again. As in Agones, the server keeps its labels, annotations,
// counters and lists. A game that resets them does so first: see [Cluster.Update].
func (c *Cluster) ReturnToReady(name string) {
	c.ledger.change(name, func(gs *GameServer) {
		if gs.Allocated {
			gs.Allocated = false
			gs.ReadyAt = time.Now()
		}
	})
}

// Update lets edit change a server's labels, annotations, counters and lists, as
// its game does through the SDK. Changes to other fields are dropped. edit must
// not call the Cluster.
func (c *Cluster) Update(name string, edit func(*GameServer)) {
	c.ledger.change(name, func(gs *GameServer) {
		edited := *gs
		edit(&edited)
		edited = edited.withDefaults(name).clone()
		gs.Labels = edited.Labels
		gs.Annotations = edited.Annotations
		gs.Counters = edited.Counters
		gs.Lists = edited.Lists
	})
}

// AllocateAsOtherClient serves req at once, for a client that does not use the
// router, and returns the server as it is afterwards. It is in no batch, meets
// no fault, and is not counted in [Cluster.Calls]. A nil request takes any Ready
// server, and an empty namespace means "default".
func (c *Cluster) AllocateAsOtherClient(req *allocationpb.AllocationRequest) (gs GameServer, ok bool) {
	withNamespace := &allocationpb.AllocationRequest{Namespace: defaultNamespace}
	proto.Merge(withNamespace, req)
	return c.ledger.allocateAside(withNamespace)
}
