package keys

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/store"
)

// A game server that goes back to Ready can be given to another match. The reply
// to that match names the earlier attempts, but not their keys. So the server gets
// a record of its own, which lists those attempts as over, and keys check it.

// maxOver is as many attempts as a server's labels can name.
const maxOver = 128

// serverRecordID leaves out the cluster, which policies may call by different names. Attempt ids are unique anyway.
func serverRecordID(place backend.Place, name string) store.ID {
	sum := sha256.Sum256(fmt.Appendf(nil, "server %q %q", place.Namespace, name))
	return store.ID(sum[:])
}

// addOver reports whether any of the attempts was new.
func (r *record) addOver(attempts []string) (changed bool) {
	over := slices.Clone(r.over)
	for _, id := range attempts {
		if !slices.Contains(over, id) {
			over = append(over, id)
			changed = true
		}
	}
	r.over = over[max(len(over)-maxOver, 0):]
	return changed
}

// noteReuse records the matches that a reply shows to be over. ended is as in
// agones.Answer, which knows of none for a server that a lookup found.
func (k *Keys) noteReuse(ctx context.Context, place backend.Place, reply *allocationpb.AllocationResponse, ended []string) {
	if len(ended) == 0 {
		ended = agones.HistoryOf(reply).EarlierMatches()
	}
	if len(ended) == 0 {
		return
	}
	e := k.table.pin(serverRecordID(place, reply.GetGameServerName()))
	defer k.table.unpin(e)
	e.lock()
	defer e.unlock()
	e.apply(ctx, func(r *record) bool { return r.addOver(ended) })
}

// wasReused reports whether a router has given the server to a later match.
func (k *Keys) wasReused(ctx context.Context, server *Allocation) bool {
	e := k.table.pin(serverRecordID(server.Place, server.id.name))
	defer k.table.unpin(e)
	e.lock()
	defer e.unlock()
	_ = e.refresh(ctx) // without the store, this router's own copy is all there is
	return slices.Contains(e.record.over, server.id.attempt)
}
