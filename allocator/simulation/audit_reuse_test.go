package simulation_test

import (
	"errors"
	"slices"

	"github.com/allocrouter/allocrouter/allocator"
)

// auditTenures checks that the reaper would never have deleted a match that was being played.
func (a *auditor) auditTenures() {
	for _, tenures := range a.tenures {
		for _, t := range tenures {
			a.countTenure(t)
			if !t.reapableAt.IsZero() {
				a.auditReapable(t)
			}
		}
	}
}

func (a *auditor) countTenure(t *tenure) {
	if t.owner == outsider {
		a.events["matches of other clients"]++
	}
	if !t.backfilledAt.IsZero() {
		a.events["matches backfilled"]++
	}
	if t.marked && t.reapableAt.IsZero() && t.owner == outsider {
		a.events["marks that spared a later match"]++
	}
}

func (a *auditor) auditReapable(t *tenure) {
	at := t.reapableAt.Sub(a.start)
	if t.owner == outsider {
		earlier := a.tenures[t.server][:t.number-1]
		for _, before := range slices.Backward(earlier) {
			if before.owner != outsider {
				a.complainOf(a.matches[before.owner], "another client's match on %s would be reaped at %v", t.server, at)
				return
			}
		}
		a.complain("another client's match on %s would be reaped at %v", t.server, at)
		return
	}
	m := a.matches[t.owner]
	given := func(c *call) bool {
		return c.gave() && c.server == t.server && c.overlaps(t.period) && a.tenureOf(m, c) == t
	}
	released := func(c *call) bool { return c.kind == releaseCall && !c.began.After(t.reapableAt) }
	switch {
	case t.reapableWithPlayers:
		a.complainOf(m, "%s would be reaped, though a player had joined it", t.server)
	case slices.ContainsFunc(m.calls, given) && !slices.ContainsFunc(m.calls, released):
		a.complainOf(m, "%s was given to %s, and would be reaped at %v without a release", t.server, m.name, at)
	}
}

// auditReusedCall checks one answer about a match in reusedFleet.
func (a *auditor) auditReusedCall(m *match, c *call) {
	switch {
	case c.unheard || m.joins != nil:
	case errors.Is(c.err, allocator.ErrEnded):
		a.auditEnded(m, c)
	case c.gave():
		a.auditDestination(m, c)
	case c.kind == releaseCall && c.err == nil && c.server != "":
		a.auditReusedRelease(m, c)
	}
}

// auditEnded checks that a match which was said to have ended had done so.
func (a *auditor) auditEnded(m *match, c *call) {
	a.events["told that the match has ended"]++
	for _, tenures := range a.tenures {
		hasEnded := func(t *tenure) bool { return t.owner == m.name && !t.ended.After(c.ended) }
		if slices.ContainsFunc(tenures, hasEnded) {
			return
		}
	}
	a.complainOf(m, "a key was lost: its match runs, and was said at %v to have ended", c.ended.Sub(a.start))
}

// auditDestination checks that a caller was not sent to a server that its router knew to have had another match since.
func (a *auditor) auditDestination(m *match, c *call) {
	own := a.tenureOf(m, c)
	// Other clients use Agones' allocator, for whose matches no record can vouch.
	isOutsiders := func(t *tenure) bool { return t.owner == outsider && c.overlaps(t.period) }
	// A router's callers who have one key share one answer, which a pause of that router can hold up.
	sharedItsAnswer := func(first *call) bool {
		return first.process == c.process && first.ended.Equal(c.ended) && !own.ended.Before(first.began)
	}
	switch {
	case own == nil:
		a.complainOf(m, "%s was given %s, which never hosted it", m.name, c.server)
	case !own.ended.Before(c.began):
	case slices.ContainsFunc(m.calls, sharedItsAnswer):
		a.events["excused: a caller joined a call whose answer was older than the match's end"]++
	case !c.unconfirmed && (c.kind == findCall || a.allocators == onlyOurs):
		a.complainOf(m, "%s was sent at %v to %s as if it ran, and had ended", m.name, c.ended.Sub(a.start), c.server)
	case a.allocators == onlyOurs && a.hasNoFaults() && !slices.ContainsFunc(a.tenures[c.server][own.number:], isOutsiders):
		a.complainOf(m, "%s was sent at %v to %s, though its cluster could have told", m.name, c.ended.Sub(a.start), c.server)
	case a.allocators != onlyAgones:
		a.events["excused: an ended match was answered as unconfirmed"]++
	default:
		a.auditKnowledge(m, c, a.tenures[c.server][own.number:])
	}
}

// auditKnowledge checks that the router of c could not have known of any of the later tenures of its server.
func (a *auditor) auditKnowledge(m *match, c *call, later []*tenure) {
	i := slices.IndexFunc(later, func(t *tenure) bool { return t.owner != m.name && a.wasKnown(t, m, c) })
	if i < 0 {
		a.events["excused: only the cluster knew that the match had ended"]++
		return
	}
	next := a.describe(a.matches[later[i].owner])
	a.complainOf(m, "%s was sent at %v to %s, which a router had given to another match:%s", m.name, c.ended.Sub(a.start), c.server, next)
}

// tenureOf returns the tenure of m that the reply of c names, or else the latest that m had begun on its server, or nil.
func (a *auditor) tenureOf(m *match, c *call) (found *tenure) {
	for _, t := range a.tenures[c.server] {
		if t.owner == m.name && !t.began.After(c.ended) && (found == nil || found.attempt != c.attempt) {
			found = t
		}
	}
	return found
}

// wasKnown reports whether the router of c, a call of m, could know that a later tenure had begun.
func (a *auditor) wasKnown(later *tenure, m *match, c *call) bool {
	next := a.matches[later.owner]
	if next == nil {
		return false
	}
	return slices.ContainsFunc(next.calls, func(given *call) bool {
		if !given.gave() || given.server != later.server || !given.overlaps(later.period) || !given.ended.Before(c.began) {
			return false
		}
		if a.store {
			return a.hadHealthyStore(m) && a.hadHealthyStore(next)
		}
		remembersKey := func(earlier *call) bool {
			return earlier.gave() && earlier.process == c.process && earlier.server == c.server && earlier.ended.Before(later.began)
		}
		return given.process == c.process && slices.ContainsFunc(m.calls, remembersKey)
	})
}

// auditReusedRelease checks that a release within its own match left the server to the reaper.
func (a *auditor) auditReusedRelease(m *match, c *call) {
	for _, t := range a.tenures[c.server] {
		during := t.owner == m.name && t.began.Before(c.began) && t.ended.After(c.ended)
		switch {
		case !during:
		case !t.marked:
			a.complainOf(m, "%s was released, and not marked", c.server)
		case t.reapableAt.IsZero():
			a.events["marked, and not to be reaped"]++
		default:
			a.events["reused servers released for the reaper"]++
		}
	}
}

// wasJoinedDuring reports whether a backfill reached a server that c had taken, before c could answer.
func (a *auditor) wasJoinedDuring(m *match, c *call) bool {
	joined := func(t *tenure) bool { return t.owner == m.name && c.overlaps(period{t.backfilledAt, t.backfilledAt}) }
	for _, tenures := range a.tenures {
		if slices.ContainsFunc(tenures, joined) {
			return true
		}
	}
	return false
}
