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
	id    string
	pings map[string]time.Duration
}

type match struct {
	// id is the idempotency key, so it must not repeat after a restart.
	id      string
	tickets []ticket
}

// formMatches groups the tickets that are nearest to the same region.
func formMatches(queue []ticket) (matches []match, waiting []ticket) {
	groups := map[string][]ticket{}
	for _, t := range queue {
		regions := playableRegions(t)
		if len(regions) == 0 {
			waiting = append(waiting, t)
			continue
		}
		nearest := regions[0]
		if groups[nearest] = append(groups[nearest], t); len(groups[nearest]) == matchSize {
			matches = append(matches, match{id: rand.Text()[:16], tickets: groups[nearest]})
			delete(groups, nearest)
		}
	}
	for _, group := range groups {
		waiting = append(waiting, group...)
	}
	return matches, waiting
}

// playableRegions returns the regions that suit all the tickets, best first.
func playableRegions(tickets ...ticket) []string {
	pings := make([]map[string]time.Duration, len(tickets))
	for i, t := range tickets {
		pings[i] = t.pings
	}
	return allocator.RegionsByLatency(pings, maxPing)
}
