package keys

import (
	"context"
	"fmt"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/native"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// checkMisses is how often a check may miss before the key is answered from its record.
const checkMisses = 2

// Found is a key's server.
type Found struct {
	*Allocation
	// Current is the server as it is now. It is nil unless our own allocator has confirmed that the match still runs.
	Current *allocationpb.AllocationResponse
}

// Find returns the server of a key in namespace.
func (k *Keys) Find(ctx context.Context, namespace string, key agones.KeyID) (Found, *Failure) {
	e := k.table.pin(store.ID(key))
	defer k.table.unpin(e)
	seen, failure := e.read(ctx)
	switch {
	case seen.state == failed:
		return Found{}, seen.failure
	case seen.state.hasCall():
		e.lock()
		defer e.unlock()
		return Found{}, pending(e.noteAsked(ctx))
	}
	var found Found
	if failure == nil {
		found, failure = k.check(ctx, e, seen, nil)
	}
	hasNone := seen.server == nil || failure != nil && failure.Reason == wire.NotFound
	if !hasNone || e.isKnownToStore() {
		return found, failure
	}
	running, failure := k.findInClusters(ctx, namespace, key, failure)
	if len(running) > 0 {
		failure = k.keepFromMarks(ctx, running[0])
	}
	if failure != nil {
		return Found{}, failure
	}
	if !k.link.HasStore() { // a copy here would never hear of a release through another router
		return running[0], nil
	}
	return e.adopt(ctx, running[0])
}

// isKnownToStore reports whether the store would have the key's server, if there were one.
func (e *entry) isKnownToStore() bool {
	e.lock()
	defer e.unlock()
	return e.storeIsWhole()
}

func (e *entry) storeIsWhole() bool {
	link := e.keys.link
	return link.Err() == nil && e.copyOf.wholeFor >= e.keys.config.Lifetime && !link.IsCatchingUp()
}

// read returns the key's record, and fails if it has no server. A claim counts only while somebody answers for it.
func (e *entry) read(ctx context.Context) (record, *Failure) {
	e.lock()
	defer e.unlock()
	err := e.refresh(ctx)
	seen := e.record.clone()
	if seen.state.hasCall() && e.call == nil && (err != nil || seen.lapsed && seen.ticket == nil) {
		seen.interrupt()
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return record{}, storeFailure("the store cannot be asked for the key", err)
	case seen.server != nil:
		return seen, nil
	case err != nil:
		return seen, storeFailure("the store cannot be asked for the key", err)
	default:
		return seen, noServer()
	}
}

func noServer() *Failure {
	return &Failure{Reason: wire.NotFound, Detail: "the key has no game server"}
}

func matchEnded(name string) *Failure {
	return &Failure{Reason: wire.Ended, Detail: fmt.Sprintf("%.80q has ended, or has gone on to another match", name)}
}

// check fails if the server in a key's record is known to be the key's no longer. It acts only on what it is shown.
func (k *Keys) check(ctx context.Context, e *entry, seen record, opts []grpc.CallOption) (Found, *Failure) {
	server := seen.server
	if seen.state == ended {
		return Found{}, matchEnded(server.id.name)
	}
	isCollected := seen.state == offered || seen.offeredBy != ""
	if isCollected {
		if failure := k.collect(ctx, e, server); failure != nil {
			return Found{}, failure
		}
	}
	site := k.siteAt(server.Place, opts)
	sighting := site.Confirm(ctx, server.id.name, server.id.attempt)
	found := Found{Allocation: server}
	state := sighting.State
	switch {
	case sighting.Native && state != backend.Unreachable:
		found.Current = sighting.Server
	case k.wasReused(ctx, server):
		state = backend.Ended
	case ctx.Err() != nil && !isCollected: // no search would follow up a collected server that nobody was told of
		return Found{}, storeFailure("the key could not be checked in time", ctx.Err())
	case sighting.Native: // a lookup would fare no better, but the key may have been released while we asked
		if now, _ := e.read(ctx); now.released == server.id {
			state = backend.Released
		}
	case seen.state == unconfirmed || k.link.HasStore() && k.link.Err() != nil: // the store may have missed a release
		state = k.inspect(ctx, site, server)
	}
	e.learn(ctx, server, state)
	switch state {
	case backend.Ended:
		return Found{}, matchEnded(server.id.name)
	case backend.Released:
		return Found{}, noServer()
	default:
		return found, nil
	}
}

// inspect looks the server up through Agones, which renews its last-allocated.
func (k *Keys) inspect(ctx context.Context, site native.Site, server *Allocation) backend.State {
	reply := server.Reply()
	if checkReleasable(reply) != nil { // so it cannot have been released
		return backend.Shared
	}
	ctx, cancel := context.WithTimeout(ctx, min(site.Patience(checkMisses), k.config.AttemptTimeout/2))
	defer cancel()
	return site.Inspect(ctx, reply, checkMisses).State
}

// learn records what was seen of the key's server.
func (e *entry) learn(ctx context.Context, server *Allocation, state backend.State) {
	e.lock()
	defer e.unlock()
	switch state {
	case backend.Ended:
		e.apply(ctx, func(r *record) bool { return r.holds(server.id) && r.state.apply(end) })
	case backend.Released:
		e.apply(ctx, func(r *record) bool {
			had := r.holds(server.id)
			r.release(server.id)
			return had
		})
	case backend.Running, backend.Shared: // this holds only while the store is there to hear of a release
		_ = e.update(ctx, func(r *record) bool { return r.holds(server.id) && r.state.apply(confirm) })
	}
}
