package simulation_test

import (
	"errors"
	"slices"
	"strings"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

// auditLedgers checks what became of each server that the clusters have allocated.
func (a *auditor) auditLedgers(clusters []*cluster) {
	allocated := map[string]bool{}
	for _, c := range clusters {
		for _, gs := range c.Servers() {
			if !gs.Allocated && !gs.Shutdown {
				continue
			}
			allocated[gs.Name] = true
			switch fleet := gs.Labels[fleetLabel]; {
			case fleet == reusedFleet: // auditTenures has it
			case isShared(fleet):
				a.auditSharedServer(gs)
			default:
				a.auditSingleServer(gs)
			}
		}
	}
	a.events["servers"] += len(allocated)
	for name := range a.servers {
		if !allocated[name] && a.tenures[name] == nil {
			a.complain("%s was handed out, and is not allocated", name)
		}
	}
}

func (a *auditor) auditSingleServer(gs allocatortest.GameServer) {
	s := a.server(gs.Name)
	m := a.matches[gs.Labels[matchLabel]]
	ids := s.attempts[m.name]
	if len(s.attempts) != 1 {
		a.complainOf(m, "%s was allocated to %v", gs.Name, s.attempts)
	}
	for _, c := range m.calls {
		if s.marked && c.gave() && c.server == gs.Name {
			a.auditMark(m, c, s)
		}
	}
	switch {
	case gs.Shutdown:
	case gs.Labels[orphanLabel] == "true":
		if !gs.IsReapable() {
			a.events["marked, and not to be reaped"]++
		}
		if a.attempts[ids[0]].process.killed.Load() && m.releases() == 0 {
			a.events["marked for a killed router"]++
		}
	case slices.ContainsFunc(ids, a.isReported):
	case slices.Contains(m.serversGiven(), gs.Name):
		a.auditReleases(m, gs.Name)
	case m.diedOnItsWay(gs.Name):
		a.events["excused: the router died as it answered"]++
	case !slices.ContainsFunc(ids, func(id string) bool { return a.excuseLeak(m, id) }):
		a.complainOf(m, "%s leaked: nobody got it from %v, and it was neither marked nor reported", gs.Name, ids)
	}
}

func (a *auditor) isReported(id string) bool { return a.reportedAttempts[id] }

// auditMark checks that a marked server which a call gave out was released afterwards, or meanwhile.
func (a *auditor) auditMark(m *match, gave *call, s *server) {
	released := func(c *call) bool {
		markedEarlier := !s.markedAt.IsZero() && s.markedAt.Before(c.began)
		return c.mayHaveReleased() && (c.server == "" || c.server == gave.server) && !markedEarlier
	}
	releasedInTime := func(c *call) bool { return released(c) && m.mayHaveEnded(c, gave) }
	hidesItsLookup := func(c *call) bool { return a.hasBatches && c != gave && c.overlaps(gave.period) }
	switch {
	case !s.clearedAt.IsZero() && !s.clearedAt.After(gave.ended):
		a.events["marks cleared before the server was given"]++
	case !slices.ContainsFunc(m.calls, released):
		a.complainOf(m, "%s was given to %s, and marked at %v without a release", gave.server, m.name, s.markedAt.Sub(a.start))
	case slices.ContainsFunc(m.calls, releasedInTime):
	case gave.unconfirmed && slices.ContainsFunc(m.calls, func(c *call) bool { return released(c) && c.err != nil }):
		a.events["excused: a key whose release had failed was answered as unconfirmed"]++
	case slices.ContainsFunc(a.splits, m.span().overlaps):
		a.events["excused: a released key was answered by an old primary"]++
	case a.store && !a.hadHealthyStore(m) && (!a.servesAll() || a.allocators == bothKinds && gave.unconfirmed ||
		slices.ContainsFunc(m.calls, hidesItsLookup)):
		a.events["excused: a released key was answered with neither the store nor the cluster to ask"]++
	default:
		a.complainOf(m, "%s was given to %s after its release", gave.server, m.name)
	}
}

// auditReleases is for a server that was given out, and has been neither marked nor reported.
func (a *auditor) auditReleases(m *match, name string) {
	for _, release := range m.calls {
		if !m.isLastWordOn(name, release) {
			continue
		}
		mark := &attempt{process: release.process, sentAt: release.began, recordedSince: release.began.Add(-maxStoreLatency)}
		switch {
		case a.excuseMissedRelease(m, name):
		case !a.excuseLostRecord(m, mark):
			a.complainOf(m, "%s was released, and neither marked nor reported", name)
		}
	}
}

// excuseMissedRelease is for a server or a room that a successful release has left, because its router could not know of it.
func (a *auditor) excuseMissedRelease(m *match, name string) bool {
	endedAnother := func(release *call) bool {
		return m.isLastWordOn(name, release) && (!a.store || release.withoutStore) && m.hasOtherAttempt(release, name)
	}
	if slices.ContainsFunc(m.calls, endedAnother) {
		a.events["excused: with no store, a release ended the key's other attempt"]++
		return true
	}
	return m.hasReleased(name) && a.excuseUnknownServer(m, name)
}

// excuseUnknownServer is for a release that could not know of the server: the routers that did were gone, and the store lacked it.
func (a *auditor) excuseUnknownServer(m *match, name string) bool {
	couldTell := func(c *call) bool {
		lostLater := func(lost period) bool { return !lost.ended.Before(c.began) }
		neverStored := c.withoutStore && c.process.link.away.Load()
		return c.gave() && c.server == name && (!c.process.stopped.Load() || !neverStored && !slices.ContainsFunc(a.lostHistory, lostLater))
	}
	byReply := func(c *call) bool { return c.kind == releaseCall && c.err == nil && c.server == name }
	if slices.ContainsFunc(m.calls, couldTell) || slices.ContainsFunc(m.calls, byReply) {
		return false
	}
	a.events["excused: a release by key missed a server that the store lacked, and whose router was gone"]++
	return true
}

// hasOtherAttempt reports whether the release could have met an attempt that did not give the named server.
func (m *match) hasOtherAttempt(release *call, name string) bool {
	isUnknown := func(attempt allocator.Attempt) bool { return attempt.Outcome == allocator.OutcomeUnknown }
	gaveItself := func(c *call) bool {
		return c.process == release.process && c.gave() && c.server == name && !c.began.After(release.ended)
	}
	madeAnother := func(c *call) bool {
		return slices.ContainsFunc(c.report.Attempts, isUnknown) || errors.Is(c.err, allocator.ErrCanceled)
	}
	return !slices.ContainsFunc(m.calls, gaveItself) && slices.ContainsFunc(m.calls, madeAnother)
}

func (a *auditor) auditSharedServer(gs allocatortest.GameServer) {
	s := a.server(gs.Name)
	if s.marked {
		a.complain("%s hosts several matches, and was marked", gs.Name)
	}
	for name, ids := range s.attempts {
		if m := a.matches[name]; m.fleet == lobbyFleet {
			a.auditSeat(gs, m, ids)
		}
	}
	rooms := 0
	for name, ids := range s.roomsOf {
		rooms += len(ids) - len(s.givenBack[name])
		a.auditRooms(gs.Name, a.matches[name], ids)
	}
	if count := gs.Counters["rooms"].Count; count != int64(rooms) {
		a.complain("%s counts %d rooms, and %d were taken and not given back", gs.Name, count, rooms)
	}
}

func (a *auditor) auditSeat(gs allocatortest.GameServer, m *match, ids []string) {
	switch {
	case len(a.server(gs.Name).givenBack[m.name]) > 0 && !slices.Contains(m.serversGiven(), gs.Name):
	case !slices.Contains(gs.Lists["players"].Values, m.name):
		a.complainOf(m, "%s has lost the seat of %s", gs.Name, m.name)
	case slices.Contains(m.serversGiven(), gs.Name), slices.ContainsFunc(ids, a.isReported):
	case m.diedOnItsWay(gs.Name):
		a.events["excused: the router died as it answered"]++
	case !slices.ContainsFunc(ids, func(id string) bool { return a.excuseLeak(m, id) }):
		a.complainOf(m, "a seat on %s leaked: nobody got it from %v, and it was not reported", gs.Name, ids)
	}
}

// auditRooms checks that each room which a match took on a server was given to it, given
// back or reported, and that a match which has not released its room still has one.
func (a *auditor) auditRooms(name string, m *match, ids []string) {
	// Routers that share no store can each give the key a room.
	givers := map[*process]bool{}
	for _, c := range m.calls {
		if c.kind == allocateCall && c.err == nil && c.server == name {
			givers[c.process] = true
		}
	}
	given := len(givers)
	if a.hadHealthyStore(m) {
		given = min(given, 1)
	}
	givenBack := a.server(name).givenBack[m.name]
	if len(givenBack) >= len(ids) && m.stillHolds(name) {
		a.complainOf(m, "%s lost its room on %s", m.name, name)
	}
	if m.hasReleased(name) {
		given--
	}
	unreported := slices.DeleteFunc(slices.Clone(ids), a.isReported)
	leaked := len(unreported) - len(slices.DeleteFunc(slices.Clone(givenBack), a.isReported)) - max(given, 0)
	for _, id := range unreported {
		if leaked > 0 && (a.excuseLeak(m, id) || a.excuseMissedRelease(m, name)) {
			leaked--
		}
	}
	if leaked > 0 {
		a.complainOf(m, "a room on %s leaked: %v were not reported, and %d were given", name, unreported, given)
	}
}

// stillHolds reports whether a caller was given a room on that server, and no release can have ended that.
func (m *match) stillHolds(name string) bool {
	return slices.ContainsFunc(m.calls, func(gave *call) bool {
		mayEndIt := func(c *call) bool { return m.mayHaveEnded(c, gave) || c.mayHaveReleased() && gave.unconfirmed }
		return gave.gave() && gave.server == name && !slices.ContainsFunc(m.calls, mayEndIt)
	})
}

// hasReleased reports whether a release of that server succeeded, and the match has not been given it since.
func (m *match) hasReleased(name string) bool {
	return slices.ContainsFunc(m.calls, func(release *call) bool { return m.isLastWordOn(name, release) })
}

func (m *match) isLastWordOn(name string, release *call) bool {
	succeeded := release.kind == releaseCall && release.err == nil && !release.unheard
	isOfServer := release.server == name || release.server == "" && len(m.serversGiven()) == 1
	givenAgain := func(c *call) bool {
		isNewerThanItsReply := !release.replyAt.IsZero() && !c.report.Replayed && c.ended.After(release.replyAt)
		return c.kind == allocateCall && c.server == name && (!c.ended.Before(release.began) || isNewerThanItsReply)
	}
	return succeeded && isOfServer && !slices.ContainsFunc(m.calls, givenAgain)
}

// diedOnItsWay reports whether a router had settled on that server as its answer when it was killed.
func (m *match) diedOnItsWay(name string) bool {
	return slices.ContainsFunc(m.calls, func(c *call) bool { return c.kind == allocateCall && c.unheard && c.server == name })
}

// excuseLeak reports whether no router could have known of what an attempt took.
// Each update that Agones stored and then retried excuses one server of that very attempt.
func (a *auditor) excuseLeak(m *match, id string) bool {
	if a.unheardOf[id] > 0 {
		a.unheardOf[id]--
		a.events["excused: Agones' own retry"]++
		return true
	}
	return a.excuseLostRecord(m, a.attempts[id])
}

// excuseLostRecord is for two faults at once: the store did not keep the attempt, and no router still follows it.
func (a *auditor) excuseLostRecord(m *match, sent *attempt) bool {
	unrecorded := func(c *call) bool { return c.process == sent.process && c.withoutStore }
	lostLater := func(lost period) bool { return !lost.ended.Before(sent.recordedSince) }
	// Its record is dropped before a caller is answered, and written again only if that caller turns out to have left.
	leftAsItWasAnswered := func(c *call) bool {
		return c.process == sent.process && !m.keyed && c.err != nil && strings.Contains(c.err.Error(), "after the caller had left")
	}
	switch {
	case sent.process.killed.Load() && slices.ContainsFunc(m.calls, leftAsItWasAnswered):
		a.events["excused: the router died as it answered"]++
	case sent.process.killed.Load() && (sent.withoutStore || slices.ContainsFunc(m.calls, unrecorded)): // a ticket's attempts have no call
		a.events["excused: killed while the store was away"]++
	case a.lastRouterEnd.After(sent.sentAt) && slices.ContainsFunc(a.lostHistory, lostLater):
		a.events["excused: the store lost the record of a router that is gone"]++
	default:
		return false
	}
	return true
}
