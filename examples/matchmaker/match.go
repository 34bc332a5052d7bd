package main

import (
	"crypto/rand"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
)

const (
	matchSize = 4
	// maxPing is the worst latency that any player of a match may have.
	maxPing = 150 * time.Millisecond
)

// ticket is a player who wants a match, with their ping to each region.
type ticket struct {
	id     string
	pings  map[string]time.Duration
	left   bool   // while the match waited for its server
	server string // empty until they have one
}

type match struct {
	id              string // the idempotency key, so it must not repeat after a restart
	tickets         []*ticket
	cluster, region string // empty unless it will be played
}

// formMatches groups the tickets that are nearest to the same region.
func formMatches(tickets []*ticket) (matches []*match) {
	groups := map[string][]*ticket{}
	for _, t := range tickets {
		regions := allocator.RegionsByLatency([]map[string]time.Duration{t.pings}, maxPing)
		if len(regions) == 0 {
			continue
		}
		nearest := regions[0]
		groups[nearest] = append(groups[nearest], t)
		if len(groups[nearest]) == matchSize {
			matches = append(matches, &match{id: rand.Text()[:16], tickets: groups[nearest]})
			delete(groups, nearest)
		}
	}
	return matches
}

func (t *ticket) canJoin(m *match) bool {
	ping, measured := t.pings[m.region]
	return measured && ping <= maxPing && len(m.tickets) < matchSize
}
