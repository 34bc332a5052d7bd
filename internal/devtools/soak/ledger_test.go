//go:build soak

package soak

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

// ledger is what the directors, the games and the routers' logs have told.
type ledger struct {
	// served gets a value when a match gets its server.
	served chan struct{}

	mu      sync.Mutex
	matches map[string]*match
	crashed map[string]bool
	// An orphan that is only reported is known by its attempt, or counted on its server.
	reportedAttempts map[string]bool
	reportsOn        map[string]int64
	counts           map[string]int
}

func newLedger() *ledger {
	return &ledger{
		served: make(chan struct{}, 1), matches: map[string]*match{}, crashed: map[string]bool{},
		reportedAttempts: map[string]bool{}, reportsOn: map[string]int64{}, counts: map[string]int{},
	}
}

func (s *studio) drawMatches(n int) (drawn []*match) {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	for range n {
		m := drawMatch(len(s.ledger.matches))
		s.ledger.matches[m.id] = m
		drawn = append(drawn, m)
	}
	return drawn
}

func clusterName(server string) string {
	if strings.HasPrefix(server, "ours-") {
		return "ours"
	}
	return "stock"
}

func (s *studio) clusterOf(server string) cluster {
	return map[string]cluster{"ours": s.ours, "stock": s.stock}[clusterName(server)]
}

func describe(m *match, server string) string {
	if m.room {
		return clusterName(server) + " rooms"
	}
	return clusterName(server) + " servers"
}

func (l *ledger) count(event string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[event]++
}

func (l *ledger) recordServed(m *match, server string) {
	l.count(describe(m, server) + " given")
	select {
	case l.served <- struct{}{}:
	default:
	}
}

func (l *ledger) recordEnd(m *match, server string) {
	l.count(describe(m, server) + " " + string(m.ending))
	l.mu.Lock()
	defer l.mu.Unlock()
	if m.ending == crashed {
		l.crashed[server] = true
	}
	if !m.room {
		delete(l.reportsOn, server) // they say nothing of its next match
	}
}

func (l *ledger) hasCrashed(server string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.crashed[server]
}

// recordOrphan does not take a router's word that it has marked or released one. That must show on the server.
func (l *ledger) recordOrphan(line rig.LogLine) {
	l.count("orphans " + line.State)
	l.mu.Lock()
	defer l.mu.Unlock()
	if line.State == "unmarked" || line.State == "unresolved" {
		l.reportedAttempts[line.Attempt] = true
		l.reportsOn[line.Server]++
	}
}

// accounts counts the servers and rooms that are still taken when every match is over.
type accounts struct {
	reported, beyondAnyRouter int64
	leaks                     []leak
}

type leak struct {
	server gameServer
	// matches are those that may have left it.
	matches []*match
}

func (l *ledger) audit(servers []gameServer) (sum accounts) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, gs := range servers {
		if !gs.allocated || gs.isMarked() || l.crashed[gs.name] {
			continue
		}
		taken, tenants, reports := gs.rooms, gs.tenants, l.reportsOn[gs.name]
		if gs.labels[fleetLabel] == arena {
			taken, tenants = 1, []string{gs.labels[matchLabel]}
			if l.reportedAttempts[strings.TrimSuffix(gs.labels[attemptLabel], "-kept")] {
				reports++
			}
		}
		reported := min(taken, reports)
		var excused int64
		var matches []*match
		for _, id := range tenants {
			matches = append(matches, l.matches[id])
			if l.matches[id].isBeyondAnyRouter() && reported+excused < taken {
				excused++
			}
		}
		sum.reported += reported
		sum.beyondAnyRouter += excused
		if reported+excused != taken || taken < int64(len(tenants)) {
			sum.leaks = append(sum.leaks, leak{gs, matches})
		}
	}
	return sum
}

// mustHappen keeps a day on which little happened from passing.
var mustHappen = []string{
	"ours servers given", "ours rooms released", "stock servers given", "stock rooms given",
	"tickets abandoned", "repeats that got their server", "late releases", "kills of a router",
}

// checkAccounts waits for the routers to deal with the orphans.
func (s *studio) checkAccounts() {
	s.logf("The last match is over")
	var sum accounts
	isSettled := func() bool {
		sleep(s.Context(), syncEvery)
		sum = s.ledger.audit(slices.Concat(s.stock.servers(), s.ours.servers()))
		return len(sum.leaks) == 0 || s.Failed()
	}
	// Each outage of the store gives a ticket its minute again, and a busy machine has many.
	if !rig.Await(s.Context(), ticketLasts, isSettled) && s.storeTroubledSince(s.dayEnds) {
		for _, leak := range sum.leaks {
			for _, m := range leak.matches {
				if m.hasTicket() {
					s.collect(m)
				}
			}
		}
	}
	rig.Await(s.Context(), patience, isSettled)
	for _, leak := range sum.leaks {
		s.Errorf("not accounted for: %v, of %v", leak.server, leak.matches)
	}
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	s.logf("%d matches. Servers and rooms still taken: %d reported, %d beyond any router, %d leaks",
		len(s.ledger.matches), sum.reported, sum.beyondAnyRouter, len(sum.leaks))
	for _, event := range slices.Sorted(maps.Keys(s.ledger.counts)) {
		s.logf("%6d %s", s.ledger.counts[event], event)
	}
	for _, event := range mustHappen {
		if s.ledger.counts[event] == 0 {
			s.Errorf("the day had no %s", event)
		}
	}
}
