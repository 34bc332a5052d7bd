package simulation_test

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

const (
	fleetLabel = "agones.dev/fleet"
	matchLabel = "match"

	// A server of arenaFleet hosts one match, one of roomsFleet counts ten rooms, and one of lobbyFleet lists players.
	arenaFleet = "arena"
	roomsFleet = "rooms"
	lobbyFleet = "lobbies"

	backfillsAtOnce = 4
)

func inFleet(name string) map[string]string { return map[string]string{fleetLabel: name} }

func isShared(fleet string) bool { return fleet == roomsFleet || fleet == lobbyFleet }

func (r *round) newMatch(fleet string, keyed bool) *match {
	m := &match{fleet: fleet, keyed: keyed}
	r.history.addMatch(m)
	m.request = &allocationpb.AllocationRequest{
		GameServerSelectors: []*allocationpb.GameServerSelector{{MatchLabels: inFleet(fleet)}},
		Metadata:            &allocationpb.MetaPatch{Labels: map[string]string{matchLabel: m.name}},
	}
	return m
}

// planMatches plans at least that many calls of Allocate.
func (r *round) planMatches(calls int) {
	for calls > 0 {
		at := r.upTo(roundLength)
		switch {
		case r.chance(2):
			calls -= r.planBackfills(at)
		case r.chance(20):
			calls -= r.planReusedMatch(at)
		case r.chance(30):
			calls -= r.planCalls(at, r.newRoom())
		default:
			calls -= r.planCalls(at, r.newMatch(arenaFleet, r.chance(50)))
		}
	}
}

// newRoom wants a room on a server that already hosts matches, or else on a new one.
func (r *round) newRoom() *match {
	m := r.newMatch(roomsFleet, r.chance(50))
	hasRoom := map[string]*allocationpb.CounterSelector{"rooms": {MinAvailable: 1}}
	m.request.GameServerSelectors = []*allocationpb.GameServerSelector{
		{MatchLabels: inFleet(roomsFleet), Counters: hasRoom, GameServerState: allocationpb.GameServerSelector_ALLOCATED},
		{MatchLabels: inFleet(roomsFleet), Counters: hasRoom},
	}
	m.request.Counters = map[string]*allocationpb.CounterAction{"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)}}
	return m
}

// planBackfills has several players join one running match at the same moment, through one router.
func (r *round) planBackfills(at time.Duration) (calls int) {
	host := oneOf(r, r.clusters...)
	slot := oneOf(r, r.slots...)
	lobby := map[string]string{fleetLabel: lobbyFleet, "lobby": fmt.Sprint(r.random.Uint64())}
	host.AddServers(1, allocatortest.GameServer{Allocated: true, Labels: lobby})
	for range backfillsAtOnce {
		m := r.newMatch(lobbyFleet, r.chance(50))
		m.request.GameServerSelectors[0].MatchLabels = lobby
		m.request.GameServerSelectors[0].GameServerState = allocationpb.GameServerSelector_ALLOCATED
		m.request.Lists = map[string]*allocationpb.ListAction{"players": {AddValues: []string{m.name}}}
		c := r.newCaller(m, slot, allocator.InCluster(host.Name()))
		r.after(at, func() { c.allocate() })
	}
	return backfillsAtOnce
}

// planCalls plans a match's first call and, if it has a key, repeats of it.
// Some callers give their server back, and some ask where it is.
func (r *round) planCalls(at time.Duration, m *match) (calls int) {
	releases := r.chance(8) || m.fleet == reusedFleet && r.chance(40)
	slot := oneOf(r, r.slots...)
	for {
		c := r.newCaller(m, slot)
		calls++
		if releases && r.chance(70) {
			r.planCallAndRelease(at, c)
		} else {
			r.after(at, func() { c.allocate() })
		}

		at += oneOf(r, 0, r.upTo(time.Second), r.upTo(10*time.Second), r.upTo(20*time.Second))
		if r.store || !releases { // without a store, only the router that releases a key forgets it
			slot = oneOf(r, r.slots...)
		}
		if m.keyed && r.chance(15) {
			r.planFinds(at, m, slot)
		}
		if !m.keyed || r.chance(50) {
			return calls
		}
	}
}

// planFinds asks where a match is: through one router, or through all at once.
func (r *round) planFinds(at time.Duration, m *match, through *slot) {
	slots := []*slot{through}
	if r.chance(40) {
		slots = r.slots
	}
	for _, s := range slots {
		r.after(at, r.newCaller(m, s).find)
	}
}

func (r *round) planCallAndRelease(at time.Duration, c *caller) {
	holds := r.upTo(3 * time.Second)
	if c.match.fleet == reusedFleet { // often until its server has another match
		holds = r.upTo(2 * longestMatch)
	}
	byKey := c.match.keyed && r.chance(50)
	releaser := c
	if r.store {
		releaser = r.newCaller(c.match, oneOf(r, r.slots...))
	}
	r.after(at, func() {
		if server := c.allocate(); server != nil {
			gotAt := time.Now()
			time.Sleep(holds)
			releaser.release(server, gotAt, byKey)
		}
	})
}
