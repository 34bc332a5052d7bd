package simulation_test

import (
	"errors"
	"slices"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
)

const (
	// maxStoreDelay is the most that a store which is away may cost a call.
	maxStoreDelay = 2 * time.Second
	// maxRoundTrips is the most that a slow one may. A key that the store has lost takes seven, and its release can go first.
	maxRoundTrips = 10
	lease         = 10 * time.Second
)

// auditCalls checks what the callers of one match were told.
func (a *auditor) auditCalls(m *match) {
	for _, c := range m.calls {
		a.countCall(m, c)
		switch {
		case c.unheard:
		case c.kind == allocateCall:
			a.auditAllocate(m, c)
		case c.kind == findCall:
			a.auditFind(m, c)
		case a.allocators == onlyOurs && a.hasNoFaults() && m.fleet == roomsFleet && errors.Is(c.err, allocator.ErrShared):
			a.complainOf(m, "a room could not be given back")
		case c.server == "" && !a.hadHealthyStore(m) && a.store: // it may have cancelled a repeat; auditRooms wants the room reported
		case c.server == "" && !a.store && len(m.serversGiven()) == 1 && m.hasOtherAttempt(c, m.serversGiven()[0]): // likewise
		case isShared(m.fleet) && c.err == nil && a.allocators == onlyAgones:
			a.complainOf(m, "a shared server was released")
		}
		switch {
		case m.fleet == reusedFleet:
			a.auditReusedCall(m, c)
		case errors.Is(c.err, allocator.ErrEnded):
			a.complainOf(m, "a key was lost: its match runs, and was said to have ended")
		case c.gave() && len(a.server(c.server).attempts[m.name]) == 0:
			a.complainOf(m, "%s was given %s, and has no place there", m.name, c.server)
		}
	}
	a.auditAgreement(m)
}

func (a *auditor) auditAllocate(m *match, c *call) {
	if !a.servesAll() || m.waits() || m.isBad {
		return
	}
	sharesAtMostOnce := func(other *call) bool { return other.atMostOnce && other.overlaps(c.period) }
	mayFail := m.fleet == reusedFleet && (errors.Is(c.err, allocator.ErrNoCapacity) || errors.Is(c.err, allocator.ErrEnded))
	switch {
	case c.err == nil || mayFail:
	case errors.Is(c.err, allocator.ErrCanceled) && m.releases() > 0:
	case slices.ContainsFunc(m.calls, sharesAtMostOnce) && !a.hadHealthyStore(m) && errors.Is(c.err, allocator.ErrOutcomeUnknown):
		a.events["excused: the store failed under an at-most-once call"]++
	case errors.Is(c.err, allocator.ErrOutcomeUnknown) && a.wasJoinedDuring(m, c):
		a.events["excused: a backfill hid a reused server before its old mark could be cleared"]++
	default:
		a.complainOf(m, "a call failed with every cluster and router healthy: %v", c.err)
	}
	// A slow store costs each attempt its round trip, and a scarce fleet needs several.
	allowed := maxStoreDelay
	if slices.ContainsFunc(a.slowStore, c.overlaps) {
		allowed = maxRoundTrips * maxStoreLatency
	}
	holdsItsKey := func(other *call) bool {
		return other.process != c.process && other.withoutStore && other.widened(lease).overlaps(c.period)
	}
	if slices.ContainsFunc(m.calls, holdsItsKey) { // that router's claim stands until it is back, or its lease runs out
		allowed += lease
	}
	if took := c.ended.Sub(c.began); !a.hasBatches && took > allowed && m.fleet != reusedFleet {
		a.complainOf(m, "the store held a call up for %v", took)
	}
}

func (a *auditor) auditFind(m *match, c *call) {
	// A release frees the key before it marks, and gives it back if a backfill has come in between.
	isReleasing := func(other *call) bool { return other.kind == releaseCall && other.overlaps(c.period) }
	if !errors.Is(c.err, allocator.ErrNotFound) || m.releases() > 0 || slices.ContainsFunc(m.calls, isReleasing) {
		return
	}
	shouldKnow := func(earlier *call) bool {
		sharesKeys := a.hadHealthyStore(m) || !a.store && earlier.process == c.process && earlier.kind == allocateCall
		return earlier.gave() && earlier.ended.Before(c.began) && sharesKeys
	}
	if slices.ContainsFunc(m.calls, shouldKnow) {
		a.complainOf(m, "Find did not know a key that has a server")
	}
}

// auditAgreement checks that a key has one server, and one more for each release.
func (a *auditor) auditAgreement(m *match) {
	allowed := 1 + m.releases()
	if a.hadHealthyStore(m) && len(m.serversGiven()) > allowed {
		a.complainOf(m, "the callers of %s disagree: they were given %v", m.name, m.serversGiven())
	}
	toldEnded := func(c *call) bool { return errors.Is(c.err, allocator.ErrEnded) }
	if a.store && !a.hadHealthyStore(m) && slices.ContainsFunc(m.calls, toldEnded) { // a key that has ended can be lost, at no match's cost
		allowed++
	}
	// Whatever becomes of the store, a router remembers its own keys. It may yield to the store's server, but takes no other.
	taken := map[*process][]string{}
	for _, c := range m.calls {
		// Without a store, a replay is the router's own word too. A Find may be the cluster's.
		if c.gave() && c.kind == allocateCall && (!c.report.Replayed || !a.store) && !slices.Contains(taken[c.process], c.server) {
			taken[c.process] = append(taken[c.process], c.server)
		}
		if given := taken[c.process]; len(given) > allowed {
			a.complainOf(m, "one router gave %s all of %v", m.name, given)
			return
		}
	}
}

func (m *match) releases() (n int) {
	for _, c := range m.calls {
		if c.mayHaveReleased() {
			n++
		}
	}
	return n
}

func (m *match) serversGiven() (names []string) {
	for _, c := range m.calls {
		if c.gave() && !slices.Contains(names, c.server) {
			names = append(names, c.server)
		}
	}
	return names
}

func (a *auditor) countCall(m *match, c *call) {
	if c.kind == allocateCall {
		a.events["requests"]++
	}
	switch {
	case c.unheard:
		a.events["calls that died with their router"]++
	case errors.Is(c.err, allocator.ErrShared):
		a.events["refused as shared"]++
	case errors.Is(c.err, allocator.ErrPending):
		a.events["pending"]++
	case c.kind == allocateCall && c.err != nil:
		a.events["failed"]++
	case c.err != nil:
	case c.kind == findCall:
		a.events["found"]++
		if !c.unconfirmed {
			a.events["confirmed by the cluster"]++
		}
	case c.kind == releaseCall:
		a.events["released"]++
	default:
		a.countServed(m, c)
	}
}

func (a *auditor) countServed(m *match, c *call) {
	a.events["served"]++
	hadOutcome := func(outcome allocator.Outcome) bool {
		return slices.ContainsFunc(c.report.Attempts, func(attempt allocator.Attempt) bool { return attempt.Outcome == outcome })
	}
	throughAnother := func(earlier *call) bool {
		return earlier.gave() && earlier.process != c.process && earlier.server == c.server && earlier.ended.Before(c.ended)
	}
	for event, happened := range map[string]bool{
		"replayed":                     c.report.Replayed,
		"recovered":                    hadOutcome(allocator.OutcomeRecovered),
		"hidden backfills":             m.fleet == lobbyFleet && hadOutcome(allocator.OutcomeContention),
		"served after waiting":         c.report.Waited > 0,
		"found through another router": slices.ContainsFunc(m.calls, throughAnother),
	} {
		if happened {
			a.events[event]++
		}
	}
}
