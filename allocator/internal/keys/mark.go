package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/native"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// releaseMisses is how often a release looks for a server that other requests may be hiding.
const releaseMisses = 4

var errMarkMissed = errors.New("the mark missed the server")

// byLabels marks the server for the reaper.
func (g giveBack) byLabels(ctx context.Context, places []backend.Place) *Failure {
	if failure := checkReleasable(g.reply); failure != nil {
		return failure
	}
	name := g.reply.GetGameServerName()
	if len(places) == 0 {
		return &Failure{Reason: wire.NoPolicy, Detail: fmt.Sprintf("none leads to %.80q, where %.80q is", g.reply.GetSource(), name)}
	}
	site, seen := g.locate(ctx, places)
	switch seen.State {
	case backend.Running:
		return g.mark(ctx, site, seen.Server)
	case backend.Released:
		return g.forget(ctx)
	case backend.Ended:
		return g.forgetEnded(ctx)
	case backend.Shared:
		return isShared(g.reply)
	case backend.Missed:
		return &Failure{
			Reason: wire.NotFound,
			Detail: fmt.Sprintf("cluster %q does not show %.80q, which most likely has ended; nothing was changed", site.Cluster, name),
			Fix:    "use a new key for another server, since Agones' allocator cannot prove that this one is gone",
		}
	default:
		return notReleased(site, seen.Err)
	}
}

// locate returns the first place that shows the server, or else one that could not be asked.
func (g giveBack) locate(ctx context.Context, places []backend.Place) (site native.Site, seen backend.Sighting) {
	for i, place := range places {
		next := g.keys.siteAt(place, nil)
		next.EvenIfDown = true
		found := next.Inspect(ctx, g.reply, releaseMisses)
		if i == 0 || found.State != backend.Missed {
			site, seen = next, found
		}
		if found.State != backend.Missed && found.State != backend.Unreachable {
			break
		}
	}
	return site, seen
}

// mark frees the key before it marks the server, so that no repeat is answered
// with a marked one. The same write lists the server as abandoned, so that it is
// marked even if this router dies.
func (g giveBack) mark(ctx context.Context, site native.Site, server *allocationpb.AllocationResponse) *Failure {
	attempt := Attempt{Tag: agones.HistoryOf(server).Latest(), Place: site.Place, state: abandoned}
	attempt.allocatedAt = agones.HistoryOf(g.reply).AllocatedAt()
	search, before, failure := g.abandon(ctx, site, attempt)
	if failure != nil {
		return failure
	}
	seen := site.Mark(ctx, attempt.Tag, attempt.allocatedAt)
	// Another request may have reached the server or hidden it. Or Agones' own retry has left its label on a second one.
	if seen.Server.GetGameServerName() != g.reply.GetGameServerName() && seen.State != backend.Unreachable {
		seen = site.Inspect(ctx, g.reply, releaseMisses)
	}
	switch seen.State {
	case backend.Released:
		g.settle(ctx, attempt, record{})
		return nil
	case backend.Ended:
		g.settle(ctx, attempt, record{})
		return g.forgetEnded(ctx)
	case backend.Shared:
		g.settle(ctx, attempt, before)
		return isShared(g.reply)
	default:
		search.server = server
		search.start()
		return notReleased(site, cmp.Or(seen.Err, errMarkMissed))
	}
}

// settle drops the search that abandon returned. If restored has a server, the key gets it back.
func (g giveBack) settle(ctx context.Context, attempt Attempt, restored record) {
	defer g.keys.table.unpin(g.entry) // the search's pin
	g.entry.lock()
	defer g.entry.unlock()
	g.entry.settle(attempt.Tag.ID)
	g.entry.apply(context.WithoutCancel(ctx), func(r *record) bool {
		if restored.server != nil && r.released == restored.server.id {
			r.give(restored.server, restored.request)
		}
		return true
	})
}

// abandon returns the search that answers for the server, which is not started, and the record as it was.
func (g giveBack) abandon(ctx context.Context, site native.Site, attempt Attempt) (s *search, before record, failure *Failure) {
	e := g.entry
	e.lock()
	defer e.unlock()
	if e.searches[attempt.Tag.ID] != nil {
		return nil, before, &Failure{Reason: wire.Unavailable, Headline: "the game server is being released by another call"}
	}
	s = e.addSearch(ctx, attempt, site, 0)
	if !g.keyed {
		_ = e.save(ctx) // there is no key to forget, so it can do without the store
		return s, before, nil
	}
	err := e.update(ctx, func(r *record) bool {
		before = *r
		r.release(g.idIn(r))
		return true
	})
	if err != nil {
		e.settle(attempt.Tag.ID)
		g.keys.table.unpin(e) // the search's pin
		return nil, before, storeFailure("the store cannot forget the key", err)
	}
	return s, before, nil
}

// idIn returns the id under which r has the match that the cluster has just shown.
// A repeat of the key that found it by its label has another attempt than the first reply.
func (g giveBack) idIn(r *record) serverID {
	if r.server != nil && r.server.id.name == g.reply.GetGameServerName() {
		return r.server.id
	}
	return idOf(g.reply)
}
