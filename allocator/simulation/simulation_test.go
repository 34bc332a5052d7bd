// Package simulation_test runs routers, fake clusters and a store through random
// faults on a fake clock, and audits the clusters' ledgers. See docs/testing.md.
package simulation_test

import (
	"flag"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/allocrouter/allocrouter/allocator"
)

var (
	requests      = flag.Int("requests", 3500, "how many requests TestSimulation makes, at least")
	firstSeed     = flag.Uint64("seed", 1, "the seed of the first round")
	roundRequests = flag.Int("round", 500, "how many requests a round makes")
	takeShortcuts = flag.Bool("shortcuts", false, "let requests bypass gRPC while their cluster's connections have no fault")
)

// maxExtraRounds is how long a test goes on for something that it has yet to see.
const maxExtraRounds = 60

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// expectedEvents are what a run must have seen, or else it has proved too little.
var expectedEvents = []string{
	"served", "failed", "recovered", "replayed", "late landings", "found through another router", "marked", "unmarked", "unresolved",
	"cluster down", "cluster silent", "cluster full", "cluster slow", "cluster hung", "replica hung", "GOAWAY, then silence",
	"empty successes", "conflicts between replicas", "failed updates", "hidden backfills",
	"router killed", "router paused", "router stopped", "marked for a killed router",
	"store down", "store hung", "store losing replies", "store read-only", "store cut off from a router",
	"store emptied", "store evicted", "store slow", "store failed over", "store rolled back", "store split",
	"found", "released", "refused as shared", "served after waiting", "waiters in order",
	"a waiter's request fails", "a waiter's request hangs",
	"servers reused", "servers shut down", "servers crashed", "servers reaped", "matches of other clients", "matches backfilled",
	"told that the match has ended", "reused servers released for the reaper", "marks that spared a later match",
	"tickets collected", "tickets cancelled", "tickets forgotten",
	"servers given back", "rooms given back", "orphans given back", "allocator replaced", "confirmed by the cluster",
}

// The seed fixes the requests and the faults. How goroutines interleave is left to chance.
func TestSimulation(t *testing.T) {
	began := time.Now()
	total := &totals{events: map[string]int{}}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	seed := *firstSeed
	for planned := 0; planned < *requests; planned += *roundRequests {
		mine := seed
		group.Go(func() error {
			total.run(t, mine)
			return nil
		})
		seed++
	}
	_ = group.Wait()
	// A shorter run repeats a round that has failed, and cannot see everything.
	total.mustSeeAll = total.events["rounds"] >= len(scenarios)
	for extra := 0; len(total.unseen()) > 0 && extra < maxExtraRounds; seed++ {
		if scenarioOf(seed).hasAllFaults() {
			total.run(t, seed)
			extra++
		}
	}

	for _, event := range slices.Sorted(maps.Keys(total.events)) {
		t.Logf("%9d %s", total.events[event], event)
	}
	t.Logf("%d requests in %d rounds, with %d violations, took %v",
		total.events["requests"], total.events["rounds"], total.violations, time.Since(began).Round(time.Millisecond))
	if unseen := total.unseen(); len(unseen) > 0 {
		t.Errorf("the simulation never saw %q", unseen)
	}
}

// totals sums up the rounds.
type totals struct {
	mu         sync.Mutex
	events     map[string]int
	violations int
	mustSeeAll bool
}

func (s *totals) run(t *testing.T, seed uint64) {
	scenario := scenarioOf(seed)
	scenario.takesShortcuts = *takeShortcuts
	events, violations := runRound(t, seed, scenario)
	s.mu.Lock()
	defer s.mu.Unlock()
	for event, count := range events {
		s.events[event] += count
	}
	s.events["rounds"]++
	s.violations += len(violations)
	for _, violation := range violations {
		t.Errorf("seed %d (%s, %s): %s", seed, scenario.name, scenario.allocators, violation)
	}
}

func (s *totals) unseen() []string {
	if !s.mustSeeAll {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(expectedEvents), func(event string) bool { return s.events[event] > 0 })
}

func TestAuditCatchesLeaksWithoutRecovery(t *testing.T) {
	wantViolation(t, "leaked", scenario{clusterFaults: true, options: []allocator.Option{allocator.WithoutLabels()}})
}

func TestAuditCatchesMarksWithoutProof(t *testing.T) {
	wantViolation(t, "without a release", scenario{store: true, storeFaults: true, storeClaimsIntact: true})
}

func TestAuditCatchesMarksThatOutliveTheirMatch(t *testing.T) {
	wantViolation(t, "would be reaped", scenario{marksDatedNow: true})
}

func TestAuditCatchesReleasesThatTouchAnotherMatch(t *testing.T) {
	wantViolation(t, "lost its room", scenario{allocators: onlyOurs, releasesTooMuch: true})
}

func TestAuditCatchesRoutersThatShareNoKeys(t *testing.T) {
	wantViolation(t, "disagree", scenario{store: true, routerFaults: true, options: []allocator.Option{allocator.WithStore(nil)}})
}

func TestAuditCatchesRetryLoopsInPlaceOfTheQueue(t *testing.T) {
	wantViolation(t, "passed", scenario{waitersPoll: true})
}

// wantViolation runs a scenario that lacks a safeguard, until the audit finds the damage.
func wantViolation(t *testing.T, phrase string, broken scenario) {
	t.Helper()
	broken.takesShortcuts = true
	for round := range uint64(maxExtraRounds) {
		_, violations := runRound(t, *firstSeed+round, broken)
		i := slices.IndexFunc(violations, func(violation string) bool { return strings.Contains(violation, phrase) })
		if i >= 0 {
			t.Logf("round %d: %d violations, such as: %s", round+1, len(violations), violations[i])
			return
		}
	}
	t.Errorf("the audit never said %q", phrase)
}
