package allocator_test

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

const (
	sharedFleet = "rooms"
	matchLabel  = "match"
)

// books is what the simulation's callers were told, and what its clusters did.
type books struct {
	mu      sync.Mutex
	events  map[string]int
	servers map[string]*serverRecord // by name, which starts with the cluster's
	granted map[grantID]string       // the server that each router gave a match
	wrong   []string
}

type grantID struct {
	match  string
	router int
}

type serverRecord struct {
	givenTo    map[string]int      // by match, how many routers gave it
	attempts   map[string][]string // by match, the ids of the attempts that took effect
	everMarked bool
}

func newBooks() *books {
	return &books{events: map[string]int{}, servers: map[string]*serverRecord{}, granted: map[grantID]string{}}
}

func (b *books) server(name string) *serverRecord {
	if b.servers[name] == nil {
		b.servers[name] = &serverRecord{givenTo: map[string]int{}, attempts: map[string][]string{}}
	}
	return b.servers[name]
}

func (b *books) complain(format string, args ...any) {
	b.wrong = append(b.wrong, fmt.Sprintf(format, args...))
}

func (b *books) landed(req *request, server *reply, late bool) {
	if server == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	record, labels := b.server(server.GetGameServerName()), req.GetMetadata().GetLabels()
	record.everMarked = record.everMarked || labels["allocrouter/orphan"] == "true"
	if match := labels[matchLabel]; match != "" { // lookups have none
		record.attempts[match] = append(record.attempts[match], labels["allocrouter/attempt"])
		if late {
			b.events["late landings"]++
		}
	}
}

func (b *books) answered(match string, router int, a answer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.err != nil {
		b.events["failed"]++
		return
	}
	b.events["served"]++
	switch {
	case a.Replayed:
		b.events["replayed"]++
	case b.granted[grantID{match, 1 - router}] == a.name():
		b.events["found through the other router"]++
	case b.granted[grantID{match, 1 - router}] != "":
		b.events["a second server through the other router"]++
	case slices.Contains(a.outcomes(), allocator.OutcomeRecovered):
		b.events["recovered"]++
	}
	if before := b.granted[grantID{match, router}]; before == "" {
		b.granted[grantID{match, router}] = a.name()
		b.server(a.name()).givenTo[match]++
	} else if before != a.name() {
		b.complain("one router gave %s both %s and %s", match, before, a.name())
	}
}

// audit compares the clusters' ledgers with what callers got and routers reported.
func (b *books) audit(clusters []*allocatortest.Cluster, orphans []allocator.Orphan, total map[string]int) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	reported := map[string]bool{}
	for _, orphan := range orphans {
		b.events[string(orphan.State)]++
		reported[orphan.Attempt] = orphan.Attempt != "" // without its id, a report leads to no server
		if name := orphan.Server.GetGameServerName(); orphan.State == allocator.OrphanMarked && !b.server(name).everMarked {
			b.complain("%s was reported as marked, and is not", name)
		}
	}
	for _, cluster := range clusters {
		for _, gs := range cluster.Allocated() {
			b.events["servers"]++
			if gs.Labels["agones.dev/fleet"] == sharedFleet {
				b.auditRooms(gs, reported)
			} else {
				b.auditMatch(gs, reported)
			}
			delete(b.servers, gs.Name)
		}
	}
	for name := range b.servers {
		b.complain("%s was handed out, and is not allocated", name)
	}
	for event, count := range b.events {
		total[event] += count
	}
	return b.wrong
}

func (b *books) auditMatch(gs allocatortest.GameServer, reported map[string]bool) {
	record, match := b.server(gs.Name), gs.Labels[matchLabel]
	switch given := slices.Collect(maps.Keys(record.givenTo)); {
	case len(given) > 1:
		b.complain("%s was given to %v", gs.Name, given)
	case len(given) == 1 && record.everMarked:
		b.complain("%s was given to %s, and marked", gs.Name, match)
	case len(given) == 0 && gs.Labels["allocrouter/orphan"] != "true" && !slices.ContainsFunc(record.attempts[match], func(id string) bool { return reported[id] }):
		b.complain("%s leaked: %s did not get it, and it was neither marked nor reported", gs.Name, match)
	}
}

func (b *books) auditRooms(gs allocatortest.GameServer, reported map[string]bool) {
	record, rooms := b.server(gs.Name), int64(0)
	if record.everMarked {
		b.complain("%s hosts several matches, and was marked", gs.Name)
	}
	for match := range record.givenTo {
		if len(record.attempts[match]) == 0 {
			b.complain("%s was given %s, and has no room there", match, gs.Name)
		}
	}
	for match, ids := range record.attempts {
		rooms += int64(len(ids))
		unreported := len(slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return reported[id] }))
		if given := record.givenTo[match]; unreported > given {
			b.complain("a room on %s leaked: %s took %d that were not reported, and was given %d", gs.Name, match, unreported, given)
		}
	}
	if count := gs.Counters["rooms"].Count; count != rooms {
		b.complain("%s counts %d rooms after %d increments", gs.Name, count, rooms)
	}
}
