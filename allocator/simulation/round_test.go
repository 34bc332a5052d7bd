package simulation_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

const (
	// roundLength is the time in which matches and faults begin.
	roundLength   = 40 * time.Second
	searchWindow  = time.Minute
	latestLanding = 20 * time.Second
	// takeoverTime is how long the records of a router that is gone may wait for another.
	takeoverTime = 20 * time.Second
)

// scenario is what goes wrong in a round. The less does, the more the audit can demand.
type scenario struct {
	name                                     string
	store                                    bool
	clusterFaults, routerFaults, storeFaults bool
	takesShortcuts                           bool
	allocators                               allocators

	// These take a safeguard away, to test the audit.
	options           []allocator.Option
	storeClaimsIntact bool
	releasesTooMuch   bool
	waitersPoll       bool
	marksDatedNow     bool
}

var scenarios = []scenario{
	{name: "no faults"},
	{name: "cluster and router faults, no store", clusterFaults: true, routerFaults: true},
	{name: "cluster and router faults", store: true, clusterFaults: true, routerFaults: true},
	{name: "store faults", store: true, storeFaults: true},
	{name: "store and router faults", store: true, storeFaults: true, routerFaults: true},
	{name: "all faults", store: true, clusterFaults: true, routerFaults: true, storeFaults: true},
	{name: "no faults, with a store", store: true},
}

// scenarioOf goes through every pair of a scenario and its allocators in 21 seeds.
func scenarioOf(seed uint64) scenario {
	s := scenarios[seed%uint64(len(scenarios))]
	s.allocators = allAllocators[seed%uint64(len(allAllocators))]
	return s
}

func (s scenario) hasAllFaults() bool { return s.clusterFaults && s.routerFaults && s.storeFaults }

// servesAll reports whether no call has a reason to fail.
func (s scenario) servesAll() bool { return !s.clusterFaults && !s.routerFaults }

func (s scenario) hasNoFaults() bool { return s.servesAll() && !s.storeFaults }

// round is one world, from its plan to its audit.
type round struct {
	scenario
	t       *testing.T
	random  *rand.Rand // for planning only, which one goroutine does
	history *history
	running sync.WaitGroup
	closed  chan struct{} // when the routers have closed

	network   *allocatortest.Network
	batch     time.Duration
	clusters  []*cluster
	shared    *sharedStore // nil without a store
	slots     []*slot
	shortcuts shortcuts
}

func runRound(t *testing.T, seed uint64, scenario scenario) (events map[string]int, violations []string) {
	synctest.Test(t, func(t *testing.T) {
		r := &round{scenario: scenario, t: t, random: rand.New(rand.NewPCG(seed, 0)), history: newHistory(), closed: make(chan struct{})}
		r.startClusters()
		r.startStore()
		r.startRouters()
		pass(100 * time.Millisecond)

		r.planMatches(*roundRequests - r.planWaiters(*roundRequests/25) - r.planBadWaiters())
		r.planOtherClients()
		r.planClusterFaults()
		r.planRouterFaults()
		r.planStoreFaults()
		leavesSearchesOpen := !r.store && r.chance(25)
		r.running.Wait()

		if !leavesSearchesOpen {
			r.awaitSearches()
		}
		r.closeRouters()
		close(r.closed)
		pass(latestLanding)
		violations = r.audit()
		events = r.history.events
	})
	return events, violations
}

func (r *round) awaitSearches() {
	if r.store && !r.hasNoFaults() {
		pass(takeoverTime)
	}
	for waited := time.Duration(0); waited <= searchWindow && r.openSearches() > 0; waited += time.Second {
		pass(time.Second)
	}
}

// pass moves the fake clock on, and lets everything that it wakes finish.
func pass(span time.Duration) {
	time.Sleep(span)
	synctest.Wait()
}

func (r *round) after(delay time.Duration, event func()) {
	r.running.Add(1)
	time.AfterFunc(delay, func() {
		defer r.running.Done()
		growStack()
		event()
	})
}

// fault is something that goes wrong. run returns when it is over, after about lasts.
type fault struct {
	name string
	run  func(lasts time.Duration)
}

// switched makes a fault of something that is turned on and off.
func switched(name string, set func(on bool)) fault {
	return fault{name, func(lasts time.Duration) {
		set(true)
		time.Sleep(lasts)
		set(false)
	}}
}

// momentary makes a fault of something that happens at once.
func momentary(name string, happen func()) fault {
	return fault{name, func(time.Duration) { happen() }}
}

// planFaults runs faults one after another until the round ends. It draws more than there is time for.
func (r *round) planFaults(maxGap, maxLength time.Duration, draw func() fault) {
	type step struct {
		fault
		gap, lasts time.Duration
	}
	var steps []step
	for planned := time.Duration(0); planned < roundLength; {
		next := step{fault: draw(), gap: r.upTo(maxGap), lasts: r.upTo(maxLength)}
		steps = append(steps, next)
		planned += next.gap
	}
	end := time.Now().Add(roundLength)
	r.running.Go(func() {
		for _, next := range steps {
			time.Sleep(next.gap)
			if time.Now().After(end) {
				return
			}
			r.history.count(next.name)
			next.run(next.lasts)
		}
	})
}

func (r *round) upTo(span time.Duration) time.Duration {
	return time.Duration(r.random.Int64N(int64(span)))
}

func (r *round) chance(percent int) bool { return r.random.IntN(100) < percent }

func oneOf[T any](r *round, choices ...T) T { return choices[r.random.IntN(len(choices))] }
