package keys

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/native"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/wire"
)

const (
	mayNotBeReleased = "the game server may not have been released"
	fixNone          = "none is needed; its key, if it had one, is free again"
)

// giveBack is one release.
type giveBack struct {
	keys *Keys
	// entry is the key's, or one of the release's own if the server has no key.
	entry *entry
	keyed bool
	reply *allocationpb.AllocationResponse
}

// ReleaseKey gives back a key's server, or cancels its call. It returns the reply that the key had, if any.
func (k *Keys) ReleaseKey(ctx context.Context, namespace string, key agones.KeyID) (*allocationpb.AllocationResponse, *Failure) {
	e := k.table.pin(store.ID(key))
	defer k.table.unpin(e)
	seen, failure := e.read(ctx)
	if seen.state.hasCall() || seen.state == failed || seen.state == offered {
		return k.cancelKey(ctx, e, namespace, seen.state)
	}
	return k.releaseServer(ctx, e, namespace, seen, failure)
}

// cancelKey ends the call or the ticket of a key that was in that state, and gives back a server that it has all the same.
func (k *Keys) cancelKey(ctx context.Context, e *entry, namespace string, state keyState) (*allocationpb.AllocationResponse, *Failure) {
	// A call that has only just begun may be the repeat of one whose server the store does not know of.
	mayHaveServer := state == claimed && k.link.HasStore() && !e.isKnownToStore()
	canceled, failure := e.cancel(ctx)
	k.flights.awaitStopped(ctx, agones.KeyID(e.id)) // or its place in line would turn the next call away
	if failure != nil || canceled && !mayHaveServer {
		return nil, failure
	}
	seen, failure := e.read(ctx) // a caller may have just been given its server
	reply, failure := k.releaseServer(ctx, e, namespace, seen, failure)
	if canceled && reply == nil && failure.Reason == wire.NotFound { // neither the store nor a cluster shows more than that call
		return nil, nil
	}
	return reply, failure
}

// releaseServer gives back the server of a key that has no call. seen and failure are what [entry.read] returned.
func (k *Keys) releaseServer(
	ctx context.Context, e *entry, namespace string, seen record, failure *Failure,
) (*allocationpb.AllocationResponse, *Failure) {
	mayBeOutOfDate := seen.state == unconfirmed || !e.isKnownToStore()
	if failure == nil && mayBeOutOfDate && k.wasReleased(ctx, e, seen.server) {
		seen.server, failure = nil, noServer()
	}
	if seen.server == nil && mayBeOutOfDate {
		return k.releaseInClusters(ctx, e, namespace, failure)
	}
	if failure != nil {
		return nil, failure
	}
	g := giveBack{keys: k, entry: e, keyed: true, reply: seen.server.Reply()}
	if seen.state == ended || k.wasReused(ctx, seen.server) {
		return g.reply, g.forgetEnded(ctx)
	}
	return g.reply, g.run(ctx, []backend.Place{seen.server.Place})
}

// wasReleased is for a record that may be out of date. Giving its server back
// again would succeed, and leave alone the one that the key has got since.
func (k *Keys) wasReleased(ctx context.Context, e *entry, server *Allocation) bool {
	seen := k.siteAt(server.Place, nil).Confirm(ctx, server.id.name, server.id.attempt)
	if seen.State == backend.Released {
		e.learn(ctx, server, seen.State)
	}
	return seen.State == backend.Released
}

// ReleaseReply gives back the server in a reply.
func (k *Keys) ReleaseReply(ctx context.Context, reply *allocationpb.AllocationResponse) *Failure {
	key, keyed := agones.HistoryOf(reply).KeyID()
	if !keyed {
		_, _ = rand.Read(key[:]) // never fails
	}
	e := k.table.pin(store.ID(key))
	defer k.table.unpin(e)
	g := giveBack{keys: k, entry: e, keyed: keyed, reply: reply}
	return g.run(ctx, k.config.Routes.Snapshot().PlacesOf(reply.GetSource()))
}

func checkReleasable(reply *allocationpb.AllocationResponse) *Failure {
	switch history := agones.HistoryOf(reply); {
	case history.Attempt() == "":
		const detail = "the reply has no label allocrouter/attempt to find its server by, as under WithoutLabels or before Agones 1.33"
		return &Failure{Reason: wire.InvalidRequest, Detail: detail}
	case history.IsShared():
		return isShared(reply)
	default:
		return nil
	}
}

func isShared(server *allocationpb.AllocationResponse) *Failure {
	return &Failure{Reason: wire.Shared, Detail: fmt.Sprintf("%.80q is left as it is", server.GetGameServerName())}
}

// run releases the server, which is in one of the places.
func (g giveBack) run(ctx context.Context, places []backend.Place) *Failure {
	site, seen := g.askNative(ctx, places)
	switch {
	case !seen.Native:
		failure := g.byLabels(ctx, places)
		if failure != nil && failure.Reason == wire.NotFound && seen.Err != nil { // our allocator may just have shut it down
			return notReleased(site, seen.Err)
		}
		return failure
	case seen.State == backend.Released:
		g.released(ctx)
		return nil
	case seen.State == backend.Ended:
		return g.forgetEnded(ctx)
	case seen.State == backend.Shared:
		return isShared(g.reply)
	default:
		return notReleased(site, seen.Err)
	}
}

// askNative has our own allocator give the server back. A place that does not have it says that it has ended.
func (g giveBack) askNative(ctx context.Context, places []backend.Place) (site native.Site, seen native.Sighting) {
	id := idOf(g.reply)
	for i, place := range places {
		next := g.keys.siteAt(place, nil)
		next.EvenIfDown = true
		result := next.GiveBack(ctx, id.name, id.attempt)
		if i == 0 || result.State != backend.Ended {
			site, seen = next, result
		}
		if result.State == backend.Released || result.State == backend.Shared {
			break
		}
	}
	return site, seen
}

// released frees the key of a server that the cluster has taken back. That needs no store, since the cluster tells every router.
func (g giveBack) released(ctx context.Context) {
	if !g.keyed {
		return
	}
	g.entry.lock()
	g.entry.apply(context.WithoutCancel(ctx), func(r *record) bool {
		r.release(idOf(g.reply))
		return true
	})
	kept := g.entry.record.server
	g.entry.unlock()
	if kept != nil && kept.id.name == g.reply.GetGameServerName() { // perhaps the same match, which a repeat found by its label
		g.keys.wasReleased(ctx, g.entry, kept)
	}
}

func notReleased(site native.Site, cause error) *Failure {
	detail := fmt.Sprintf("cluster %q: %v", site.Cluster, cause)
	return &Failure{Reason: wire.Unavailable, Headline: mayNotBeReleased, Detail: detail}
}

// forget frees the key of a server that needs no mark.
func (g giveBack) forget(ctx context.Context) *Failure {
	if !g.keyed {
		return nil
	}
	g.entry.lock()
	defer g.entry.unlock()
	err := g.entry.update(ctx, func(r *record) bool {
		r.release(idOf(g.reply))
		return true
	})
	if err != nil {
		return storeFailure("the store cannot forget the key", err)
	}
	return nil
}

func (g giveBack) forgetEnded(ctx context.Context) *Failure {
	if failure := g.forget(ctx); failure != nil {
		return failure
	}
	failure := matchEnded(g.reply.GetGameServerName())
	failure.Reason = wire.NotFound
	failure.Fix = fixNone
	return failure
}
