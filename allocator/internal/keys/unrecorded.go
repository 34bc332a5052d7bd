package keys

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/native"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// A key may have a server that no record knows of: there is no store, or it is
// new, or it has lost writes. Our own allocator can still find that server by the key.

const maxAskedAtOnce = 32

// findInClusters asks every cluster that has our own allocator for a key that no record has. It fails if one
// cannot be asked, whatever the others have, or if none has a server. otherwise is the failure if no cluster says more.
func (k *Keys) findInClusters(ctx context.Context, namespace string, key agones.KeyID, otherwise *Failure) (running []Found, _ *Failure) {
	places := k.config.Routes.Snapshot().NativePlaces(namespace)
	answers := make([]native.Sighting, len(places))
	var asking errgroup.Group
	asking.SetLimit(maxAskedAtOnce)
	for i, place := range places {
		asking.Go(func() error {
			site := k.siteAt(place, nil)
			site.EvenIfDown = true
			answers[i] = site.FindKey(ctx, key)
			return nil
		})
	}
	_ = asking.Wait()
	var unasked *Failure
	for i, seen := range answers {
		switch {
		case seen.State == backend.Running:
			running = append(running, Found{Allocation: newAllocation(places[i], 0, seen.Server), Current: seen.Server})
		case seen.State == backend.Unreachable && seen.Native:
			detail := fmt.Sprintf("cluster %q could not be asked: %v", places[i].Cluster, seen.Err)
			unasked = &Failure{Reason: wire.Unavailable, Headline: "the key cannot be looked for", Detail: detail}
		case seen.State == backend.Ended && otherwise.Reason == wire.NotFound:
			otherwise = &Failure{Reason: wire.Ended, Detail: fmt.Sprintf("its game server in cluster %q has ended", places[i].Cluster)}
		}
	}
	if len(running) == 0 {
		return nil, cmp.Or(unasked, otherwise)
	}
	return running, unasked
}

// keepFromMarks is for a server that our allocator has found, and kept in its record. A search
// that falls back on lookups sees only labels.
func (k *Keys) keepFromMarks(ctx context.Context, found Found) *Failure {
	history := agones.HistoryOf(found.Current)
	if history.IsKept() || checkReleasable(found.Current) != nil { // no shared server is ever marked
		return nil
	}
	return k.protect(ctx, found.Place, history.Latest(), "the key's server")
}

// adopt gives the key a server that was found in a cluster, so that a repeat gets it too. If a call
// has claimed the key meanwhile, the record wins: what was found may be that call's lost attempt.
func (e *entry) adopt(ctx context.Context, found Found) (Found, *Failure) {
	e.lock()
	defer e.unlock()
	e.apply(context.WithoutCancel(ctx), func(r *record) bool {
		isUnattended := e.call == nil && (r.lapsed || e.keys.link.Err() != nil)
		if isUnattended && r.ticket == nil {
			r.interrupt()
		}
		if !r.state.isFree() || r.released == found.id {
			return false
		}
		r.give(found.Allocation, agones.HistoryOf(found.Current).KeyLabel())
		return true
	})
	switch r := &e.record; {
	case r.holds(found.id) && r.state != offered:
		return found, nil
	case r.state.hasCall() || r.state == offered:
		return Found{}, pending(r.place)
	case r.state == held || r.state == unconfirmed:
		return Found{Allocation: r.server}, nil
	default:
		return Found{}, noServer()
	}
}

// releaseInClusters is for a key that no record has. If several clusters have it, the others
// are of lost attempts, and nothing says which. So it gives back all of them, and fails if it may have missed one.
func (k *Keys) releaseInClusters(
	ctx context.Context, e *entry, namespace string, otherwise *Failure,
) (*allocationpb.AllocationResponse, *Failure) {
	running, failure := k.findInClusters(ctx, namespace, agones.KeyID(e.id), otherwise)
	if failure != nil && failure.Reason == wire.Ended {
		return nil, &Failure{Reason: wire.NotFound, Detail: failure.Detail, Fix: fixNone}
	}
	var reply *allocationpb.AllocationResponse
	for _, found := range running {
		reply = found.Current
		g := giveBack{keys: k, entry: e, keyed: true, reply: reply}
		failure = cmp.Or(failure, g.run(ctx, []backend.Place{found.Place}))
	}
	return reply, failure
}
