package simulation_test

import (
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/allocrouter/allocrouter/allocator"
)

const (
	// Waiters for pinnedFleet stand in one cluster's line, and those for scarceFleet in every cluster's.
	pinnedFleet = "pinned"
	scarceFleet = "scarce"

	// troubleAnnotation says what the clusters do to a bad waiter's request.
	troubleAnnotation = "trouble"

	// At plentyAt there are servers for all. The faults have ended by then, and a waiter has time to spare.
	plentyAt  = roundLength + longestPause
	waitLimit = plentyAt + time.Minute
	// turnSlack is how far a turn can be from its request, which the store comes before.
	turnSlack = 25 * time.Millisecond
)

// planWaiters plans a peak: that many calls wait for fleets whose servers trickle in. It returns their number.
func (r *round) planWaiters(waiters int) int {
	home := oneOf(r, r.clusters...)
	for range waiters {
		m := r.newMatch(oneOf(r, pinnedFleet, scarceFleet), r.chance(50))
		where := allocator.Prefer(allocator.Preference{Values: []string{"a", "b", "c"}})
		if m.fleet == pinnedFleet {
			where = allocator.InCluster(home.Name())
		}
		if m.keyed && !r.waitersPoll && r.chance(50) {
			r.planTicket(m, where)
		} else {
			r.planWaiter(m, where)
		}
	}
	for range waiters / 8 {
		servers := 1 + r.random.IntN(3)
		anywhere := oneOf(r, r.clusters...)
		r.after(r.upTo(roundLength), func() { home.addServers(servers, pinnedFleet) })
		r.after(r.upTo(roundLength), func() { anywhere.addServers(servers, scarceFleet) })
	}
	plenty := plentyAt
	if r.servesAll() {
		plenty = roundLength
	}
	r.after(plenty, func() {
		home.addServers(2*waiters, pinnedFleet)
		home.addServers(2*waiters, scarceFleet)
	})
	return waiters
}

func (r *round) planWaiter(m *match, where grpc.CallOption) {
	// One router has them all, since routers share no line.
	c := r.newCaller(m, r.slots[0], where)
	c.cancelAfter *= 20
	c.deadline *= 10
	m.waitsToTheEnd = c.cancelAfter == 0 && c.deadline == 0
	if !r.waitersPoll {
		c.options = append(c.options, allocator.WaitForCapacity(waitLimit))
	}
	r.after(r.upTo(roundLength), func() {
		for c.allocate() == nil && r.waitersPoll {
			time.Sleep(time.Second)
		}
	})
}

// planBadWaiters has a few calls wait with a request that fails or hangs, for a fleet that has servers.
func (r *round) planBadWaiters() (calls int) {
	calls = r.random.IntN(4)
	for range calls {
		m := r.newMatch(arenaFleet, r.chance(50))
		m.isBad = true
		m.request.Metadata.Annotations = map[string]string{troubleAnnotation: oneOf(r, "fails", "hangs")}
		c := r.newCaller(m, oneOf(r, r.slots...), allocator.WaitForCapacity(roundLength/2))
		r.after(r.upTo(roundLength/2), func() { c.allocate() })
	}
	return calls
}

// refuse answers a bad waiter.
func (c *cluster) refuse(trouble string) error {
	c.history.count("a waiter's request " + trouble)
	if trouble == "hangs" {
		time.Sleep(latestLanding)
	}
	return status.Error(codes.Unknown, "could not update the selected GameServer")
}

func (m *match) waits() bool { return m.fleet == pinnedFleet || m.fleet == scarceFleet }

func (a *auditor) auditWaiters(waiters []*match) {
	for _, m := range waiters {
		last := m.calls[len(m.calls)-1]
		if m.waitsToTheEnd && !last.unheard && last.ended.Sub(last.began) >= waitLimit {
			a.complain("%s starved: %v", m.name, last.err)
		}
		if m.waitsToTheEnd && errors.Is(last.err, allocator.ErrUnavailable) {
			a.complain("%s stopped waiting: %v", m.name, last.err)
		}
	}
	if !a.hasNoFaults() {
		return
	}
	for _, younger := range waiters {
		for _, older := range waiters {
			if older.fleet == younger.fleet && older.span().began.Before(younger.span().began) {
				a.auditOrder(older, younger)
			}
		}
	}
}

// auditOrder lets the younger get a server first only if the older was asking
// at the same time. The cluster then decides, as it does within one batch.
func (a *auditor) auditOrder(older, younger *match) {
	if len(younger.asks) == 0 {
		return
	}
	turn := younger.asks[len(younger.asks)-1].widened(turnSlack)
	switch {
	case !older.span().ended.After(turn.ended):
		a.events["waiters in order"]++
	case slices.ContainsFunc(older.asks, turn.overlaps):
		a.events["waiters that asked at once"]++
	default:
		a.complainOf(younger, "%s passed %s, who had waited %v longer for %s",
			younger.name, older.name, younger.span().began.Sub(older.span().began), older.fleet)
	}
}
