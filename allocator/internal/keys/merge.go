package keys

import (
	"cmp"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator/internal/agones"
	"github.com/allocrouter/allocrouter/allocator/store"
	"github.com/allocrouter/allocrouter/internal/wire"
)

// merge replaces this router's copy with the store's, plus what only this router
// knows: what it did while the store was away, and what the store has lost.
func (e *entry) merge(now store.Record) error {
	if now.Version == e.copyOf.version { // decoding it again would start another generation
		e.record.lapsed = now.Lapsed
		e.copyOf.wholeFor = now.WholeFor
		return nil
	}
	r, err := decode(e.id, now)
	if err != nil {
		e.dirty = false // a newer release has it, and it is not ours to mend
		return err
	}
	stored := r.clone()
	if r.ticket != nil {
		r.askedAt = later(r.askedAt, e.record.askedAt)
	}
	mayHaveLostWrites := now.WholeFor < e.keys.config.Lifetime // otherwise what it lacks has expired
	changes := []bool{
		e.mergeAttempts(&r),
		mayHaveLostWrites && e.mergeOthersAttempts(&r),
		e.mergeRelease(&r, mayHaveLostWrites),
		e.mergeServer(&r, mayHaveLostWrites),
		e.mergeClaim(&r),
		r.addOver(e.record.over),
	}
	e.set(r)
	e.saw(now, &stored)
	e.dirty = slices.Contains(changes, true)
	return nil
}

// mergeAttempts takes off the attempts that this router has settled, and lists those that it searches for.
func (e *entry) mergeAttempts(r *record) (changed bool) {
	for _, id := range e.settled {
		changed = changed || r.find(id) != nil
		r.remove(id)
	}
	for id, search := range e.searches {
		listed := r.find(id)
		isLost := listed == nil && search.listedIn != r.generation
		isOfferedByAnother := id == r.offeredBy && !e.isOurs(r) // which has reclaimed its server for a ticket
		if isLost || listed != nil && listed.state == sent && !isOfferedByAnother {
			r.put(search.Attempt)
			changed = true
		}
	}
	if r.owner == "" && len(e.searches) > 0 {
		r.owner = e.keys.config.Owner
	}
	return changed
}

// mergeOthersAttempts writes back the recent attempts that were left to another router's search, if the store has lost them.
func (e *entry) mergeOthersAttempts(r *record) (changed bool) {
	if r.generation == e.record.generation || e.isOurs(&e.record) {
		return false
	}
	for _, attempt := range e.record.attempts {
		if attempt.state.needsSearch() && r.find(attempt.Tag.ID) == nil && time.Since(attempt.sentAt) < e.keys.config.SearchWindow {
			attempt.state = doubtful // that router may have given its server to the key since
			r.put(attempt)
			r.owner = cmp.Or(r.owner, e.keys.config.Owner)
			changed = true
		}
	}
	return changed
}

// mergeRelease writes back a release that the store has lost, and reports a server that a release may have missed.
func (e *entry) mergeRelease(r *record, mayHaveLostWrites bool) (changed bool) {
	mine := &e.record
	diverged := mayHaveLostWrites && r.generation != mine.generation
	if diverged && mine.released.attempt != "" && r.holds(mine.released) {
		r.release(mine.released)
		changed = true
	}
	wasGivenOut := (mine.state == held || mine.state == unconfirmed) && !e.hasExpired()
	switch {
	case r.server != nil && mine.server == nil && diverged:
		e.reportIfReleasedUnseen(r, mine)
	case r.server == nil && wasGivenOut && (diverged || e.copyOf.server != mine.server.id):
		e.reportIfReleasedUnseen(mine, r)
	}
	return changed
}

// mergeServer writes back a server that the store lacks. The store's own server always wins.
func (e *entry) mergeServer(r *record, mayHaveLostWrites bool) (changed bool) {
	mine := &e.record
	if mine.server == nil || e.hasExpired() {
		return false
	}
	wasStored := e.copyOf.server == mine.server.id
	releasedSince := r.released != mine.released && r.released.name != "" && (wasStored || r.released.name == mine.server.id.name)
	switch {
	case r.server == nil && !releasedSince && !wasStored && mine.state == offered:
		r.owner = mine.owner
		r.askedAt = mine.askedAt
		r.offer(mine.server, mine.request, *cmp.Or(mine.find(mine.offeredBy), &Attempt{}))
		changed = true
	case r.server == nil && !releasedSince && (!wasStored || mayHaveLostWrites):
		r.give(mine.server, mine.request)
		r.state.apply(doubt) // its caller has had it for a while, and may have released it through another router
		changed = true
	case r.server != nil && !wasStored && (r.server.id.name != mine.server.id.name || r.server.Cluster != mine.server.Cluster):
		e.keys.config.Logger.Warn("a key got two game servers while the store was away; it keeps the one in the store",
			"cluster", r.server.Cluster, "server", r.server.id.name, "otherCluster", mine.server.Cluster, "otherServer", mine.server.id.name)
	}
	if !wasStored || mayHaveLostWrites {
		changed = e.mergeOffer(r, wasStored) || changed
	}
	if mine.state == held && r.state == offered { // this router has collected it while the store was away
		changed = r.collect(mine.server.id) || changed
	}
	if mine.state == ended && r.holds(mine.server.id) {
		changed = r.state.apply(end) || changed
	}
	return changed
}

// reportIfReleasedUnseen is for two copies of a record, of which only holder has a server. A release
// that saw the other copy has ended a call or another server, and its caller believes that the key is free.
func (e *entry) reportIfReleasedUnseen(holder, other *record) {
	endedCall := other.canceled != 0 && other.canceled != holder.canceled
	endedAnother := other.released != holder.released && other.released.name != "" && other.released.name != holder.server.id.name
	if !endedCall && !endedAnother {
		return
	}
	given := Attempt{Tag: agones.Tag{ID: holder.server.id.attempt}, Place: holder.server.Place}
	e.report(given, leftAlone(holder.server.Reply(), "its key was released by a router that did not know of this server"))
}

// mergeOffer hands a ticket's server to a search, if the store's record has lost track of it or has another.
func (e *entry) mergeOffer(r *record, wasStored bool) (changed bool) {
	mine := e.record.find(e.record.offeredBy)
	if mine == nil || !e.isOurs(&e.record) {
		return false
	}
	if listed := r.find(mine.Tag.ID); listed != nil {
		changed = listed.state == abandoned && r.state == unconfirmed // the key has the server back, and perhaps no caller does
		if changed {
			listed.state = doubtful
		}
		return changed
	}
	uncollected := *mine
	uncollected.state = abandoned
	if wasStored || r.server != nil && r.server.id.name == e.record.server.id.name { // another router may have handed it over
		uncollected.state = doubtful
	}
	search := e.addSearch(e.keys.config.Background, uncollected, e.keys.siteAt(uncollected.Place, nil), 0) // which outlasts a conflict
	e.onUnlock(search.start)
	r.put(uncollected)
	r.owner = cmp.Or(r.owner, e.keys.config.Owner)
	return true
}

// mergeClaim lets go of a claim of this router's whose call has ended.
func (e *entry) mergeClaim(r *record) (changed bool) {
	if !r.state.hasCall() || e.call != nil || !e.isOurs(r) {
		return false
	}
	failure := e.lastFailure
	switch {
	case r.callID != 0 && r.callID == e.record.canceled:
		r.canceled = r.callID
		r.state.apply(drop)
		r.forgetWait()
	case r.ticket != nil && e.keys.link.HasStore() && (failure == nil || couldStillWait(r.ticket, failure)):
		r.owner = "" // another router carries it on
	case failure == nil:
		r.ticket = nil
		r.interrupt()
	case r.ticket != nil:
		r.state.apply(fail)
		r.waitRecord = waitRecord{failure: failure}
	default:
		r.state.apply(drop)
		r.forgetWait()
	}
	return true
}

// couldStillWait is for a ticket that another router opened just as the wait of this one's callers ended.
func couldStillWait(ticket *Ticket, failure *Failure) bool {
	return time.Now().Before(ticket.Until) && (failure.Reason == wire.NoCapacity || failure.Reason == wire.Unavailable)
}
