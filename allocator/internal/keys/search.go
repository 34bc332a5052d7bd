package keys

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/internal/backend"
	"github.com/allocrouter/allocrouter/allocator/internal/native"
)

const (
	// firstLookAfter lets a caller's repeat reclaim the server before it is marked.
	firstLookAfter = time.Second
	maxLookEvery   = 4 * time.Second
	// After this many misses in a row a late landing is unlikely, and looking slows down.
	eagerMisses   = 5
	lazyLookEvery = 30 * time.Second
	// landingTime is how long after its deadline our own allocator may still store an attempt, and a second more.
	landingTime = 6 * time.Second
)

// search follows up one attempt whose caller was not given its server. Its one
// rule is that a server which a caller may have been given is never taken away.
type search struct {
	// Attempt is as this router knew it. The record may doubt an attempt that this router has itself abandoned.
	Attempt
	entry   *entry
	site    native.Site
	values  context.Context
	adopted bool
	// listedIn is the generation of the record that is known to list the attempt, or 0. The entry's lock guards it.
	listedIn uint32
	dropped  chan struct{}

	// server is the attempt's reply, or what the cluster last showed.
	server *allocationpb.AllocationResponse
	misses int // in a row
}

func (s *search) start() {
	k := s.entry.keys
	k.config.Logger.Info("searching for the server of a lost reply", "cluster", s.Place.Cluster,
		"namespace", s.Place.PolicyNamespace, "targetNamespace", s.Place.Namespace, "attempt", s.Tag.ID, "adopted", s.adopted)
	if !k.searches.admit() {
		defer k.table.unpin(s.entry)
		s.finish(leftAlone(s.server, "too many searches were open"))
		return
	}
	k.searches.running.Go(func() {
		defer k.searches.open.Add(-1)
		defer k.table.unpin(s.entry)
		ctx, cancel := context.WithTimeout(s.values, k.config.SearchWindow)
		defer cancel()
		defer context.AfterFunc(k.searches.lifetime, cancel)()
		s.run(ctx)
	})
}

func (s *search) run(ctx context.Context) {
	delays := backoff.NewExponentialBackOff(backoff.WithInitialInterval(firstLookAfter), backoff.WithMaxInterval(maxLookEvery),
		backoff.WithMultiplier(2), backoff.WithRandomizationFactor(0.25), backoff.WithMaxElapsedTime(0))
	for s.pause(ctx, delays.NextBackOff()) {
		if found, done := s.look(ctx); done {
			s.finish(found)
			return
		}
	}
	switch {
	case s.entry.keys.searches.lifetime.Err() != nil:
		if !s.handOver() {
			s.finish(leftAlone(s.server, "the router closed during the search"))
		}
	case s.misses > 0:
		s.finish(leftAlone(s.server, "the cluster never showed a server with the attempt's label"))
	default:
		s.finish(leftAlone(s.server, "the cluster could not be asked before the search ended"))
	}
}

// pause reports whether to look again. A search that keeps missing most likely
// has nothing to find, so at the limit it gives way to a new one.
func (s *search) pause(ctx context.Context, delay time.Duration) bool {
	var giveWay <-chan struct{}
	if s.misses >= eagerMisses {
		delay += lazyLookEvery
		giveWay = s.entry.keys.searches.makeRoom
	}
	select {
	case <-time.After(delay):
		return true
	case <-giveWay:
	case <-s.dropped:
	case <-ctx.Done():
	}
	return false
}

// look asks the cluster once.
func (s *search) look(ctx context.Context) (found finding, done bool) {
	timeout := s.entry.keys.config.AttemptTimeout
	asked := time.Now()
	seen := s.site.Search(ctx, s.Tag, s.misses%2 == 1, timeout)
	s.misses++
	if seen.State != backend.Missed {
		s.misses = 0
	}
	switch {
	case seen.State == backend.Missed && seen.Native && s.site.IsNative() && !s.sentAt.IsZero():
		s.misses = 0 // it is soon over, so it need not slow down
		return finding{state: noOrphan}, asked.Sub(s.sentAt) > timeout+landingTime
	case seen.State == backend.Missed, seen.State == backend.Unreachable:
		return finding{}, false
	case seen.Server != nil:
		s.server = seen.Server
	}
	// Agones' own retry of the attempt can undo the label with which another router has kept its server.
	if seen.State == backend.Running && !s.isStillOurs() {
		return finding{state: noOrphan}, true
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return s.decide(ctx, seen)
}

// decide has the guards against taking away a server that is in play.
func (s *search) decide(ctx context.Context, seen native.Sighting) (found finding, done bool) {
	switch {
	case s.Tag.Key.IsSet() && s.entry.keys.flights.has(s.Tag.Key.ID):
		return finding{}, false // a call with the key may be about to get this server
	case seen.State == backend.Ended && !seen.Native && s.wasOvertaken(seen.Server):
		return s.settledAs(backend.Kept), true
	case seen.State != backend.Running:
		return s.settledAs(seen.State), true
	case s.state == doubtful:
		return leftAlone(s.server, "the store cannot prove that its caller was not given it"), true
	case s.isTheKeysServer(): // another router has kept it for the key, and Agones' own retry has undone that label
		return s.settledAs(backend.Kept), true
	case s.Tag.Shared && s.adopted && !s.Tag.Returnable: // its router may give the room out without keeping it first
		return s.settledAs(backend.Shared), true
	case seen.Native:
		return s.giveBack(ctx)
	default:
		return s.mark(ctx)
	}
}

// isTheKeysServer reports whether the record gives the key what this very attempt took.
func (s *search) isTheKeysServer() bool {
	s.entry.lock()
	defer s.entry.unlock()
	return s.entry.record.holds(serverID{name: s.server.GetGameServerName(), attempt: s.Tag.ID})
}

// wasOvertaken reports whether a later attempt of the same key has landed on the server, and cannot speak for it. That
// one's search trusts the record, in which the key still has a server that it has given up, or that nobody collected.
func (s *search) wasOvertaken(server *allocationpb.AllocationResponse) bool {
	s.entry.lock()
	defer s.entry.unlock()
	isUnaccounted := s.entry.record.released.attempt == s.Tag.ID || s.state == doubtful
	return isUnaccounted && agones.HistoryOf(server).HasKey(s.Tag.Key)
}

// settledAs is the finding for a server that is not this search's to take away.
func (s *search) settledAs(state backend.State) finding {
	switch state {
	case backend.Shared:
		return leftAlone(s.server, "it may host other matches")
	case backend.Kept:
		return leftAlone(s.server, "a caller may have it, through another router or a repeat with the same key")
	default:
		return finding{state: noOrphan}
	}
}

func (s *search) giveBack(ctx context.Context) (found finding, done bool) {
	switch result := s.site.GiveBackOrphan(ctx, s.Tag); result.State {
	case backend.Released:
		return finding{state: Released, reason: "no caller was given it", server: s.server}, true
	case backend.Unreachable, backend.Missed:
		return finding{}, false
	default:
		return s.settledAs(result.State), true
	}
}

func (s *search) mark(ctx context.Context) (found finding, done bool) {
	allocatedAt := s.allocatedAt
	if allocatedAt.IsZero() {
		allocatedAt = agones.EstimateAllocatedAt(s.server, s.sentAt)
	}
	marked := s.site.MarkSeen(ctx, s.Tag, s.server, allocatedAt)
	return finding{state: Marked, reason: "no caller was given it", server: marked.Server}, marked.State == backend.Released
}

// handOver leaves the attempt in the store for another router, and reports whether it could.
func (s *search) handOver() bool {
	e := s.entry
	e.lock()
	defer e.unlock()
	if e.searches[s.Tag.ID] != s {
		return true
	}
	return e.keys.link.HasStore() && e.update(context.Background(), func(r *record) bool {
		if e.isOurs(r) {
			r.owner = ""
		}
		return true
	}) == nil
}

// finish reports before it records. If the router dies in between, the next one reports again, which is better than never.
func (s *search) finish(found finding) {
	if found.state == Marked || found.state == Released || found.state != noOrphan && s.isStillOpen(found) {
		s.entry.keys.report(s.Attempt, found)
	}
	e := s.entry
	e.lock()
	defer e.unlock()
	if e.searches[s.Tag.ID] != s {
		return
	}
	// A repeat of the key can still use a server that was left alone.
	keepForKey := found.state == Unmarked && s.Tag.Key.IsSet()
	err := e.update(context.Background(), func(r *record) bool {
		if listed := r.find(s.Tag.ID); listed != nil && keepForKey && r.server == nil {
			listed.state = reported
		} else {
			r.remove(s.Tag.ID)
		}
		return true
	})
	if err != nil {
		e.settle(s.Tag.ID)
		e.dirty = true
	}
	e.dropSearch(s.Tag.ID)
}

// isStillOurs reports whether no other router has settled the attempt or taken it over, as far as the store can say.
func (s *search) isStillOurs() bool {
	e := s.entry
	e.lock()
	defer e.unlock()
	if e.searches[s.Tag.ID] == s {
		_ = e.save(context.Background()) // which drops the search if it is another router's matter
	}
	return e.searches[s.Tag.ID] == s
}

// isStillOpen reports whether nobody else has settled the attempt, and the key's caller does not have what it took.
func (s *search) isStillOpen(found finding) bool {
	if !s.isStillOurs() {
		return false
	}
	e := s.entry
	e.lock()
	defer e.unlock()
	given := e.record.server
	listed := e.record.find(s.Tag.ID)
	isDoubtful := s.state == doubtful || listed != nil && listed.state == doubtful
	if given == nil || given.Cluster != s.Place.Cluster || given.id.name != found.server.GetGameServerName() || isDoubtful {
		return true
	}
	// If this attempt raised a counter, the match is counted twice, unless its caller took over that very count.
	if s.counted && !e.inherited {
		return true
	}
	e.inherited = e.inherited && !s.counted
	return false
}
