//go:build soak

package soak

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/internal/devtools/rig"
)

const (
	// poolSize is the connections that a router keeps to an endpoint.
	poolSize = 4
	// A router remembers up to maxKeys, and a search holds its call's context.
	maxKeys       = 10_000
	heapOfAKey    = 2 << 10
	heapOfASearch = 8 << 10
)

// usage is what a process's admin port says of it.
type usage struct {
	// goroutines leaves out the one that each open search has.
	goroutines, descriptors, heap, searches int
}

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors, %.1f MiB of heap", u.goroutines, u.descriptors, float64(u.heap)/(1<<20))
}

// survivors is the usage of the two processes that live all day.
type survivors struct{ router, allocator usage }

func (v survivors) String() string {
	return fmt.Sprintf("a router has %v, and an allocator %v", v.router, v.allocator)
}

func (s *studio) awaitFullPools() {
	for _, r := range s.routers {
		if !rig.Await(s.Context(), patience, func() bool { return poolsAreFull(s.status(r.life())) }) {
			s.Fatalf("a router lacks connections: %+v", s.status(r.life()).Clusters)
		}
	}
}

func (s *studio) readUsage() survivors {
	return survivors{s.usageOf(s.routers[0].life()), s.usageOf(s.allocators[1].life())}
}

func poolsAreFull(status allocator.Status) bool {
	isShort := func(endpoint allocator.EndpointStatus) bool { return endpoint.Connections != poolSize }
	return !slices.ContainsFunc(status.Clusters, func(c allocator.ClusterStatus) bool { return slices.ContainsFunc(c.Endpoints, isShort) })
}

func (s *studio) usageOf(p *process) usage {
	for range 2 { // the second collection empties the pools
		_, err := rig.Get(p.AdminURL + "/debug/pprof/heap?gc=1")
		s.must(err)
	}
	searches := s.status(p).OrphanSearches
	return usage{
		goroutines: s.metric(p, "go_goroutines") - searches, searches: searches,
		descriptors: s.metric(p, "process_open_fds"), heap: s.metric(p, "go_memstats_heap_alloc_bytes"),
	}
}

func (s *studio) status(p *process) (status allocator.Status) {
	body, err := rig.Get(p.AdminURL + "/status")
	s.must(err)
	s.must(json.Unmarshal(body, &status))
	return status
}

// metric sums a gauge, or the counts of a histogram.
func (s *studio) metric(p *process, name string) (total int) {
	families, err := p.Metrics()
	s.must(err)
	for _, series := range families[name].GetMetric() {
		total += int(series.GetGauge().GetValue()) + int(series.GetHistogram().GetSampleCount())
	}
	if total == 0 {
		s.Fatalf("the server has no metric %s", name)
	}
	return total
}

// checkUsage checks that the survivors end as they began.
func (s *studio) checkUsage(morning survivors) {
	keys := min(len(s.ledger.matches), maxKeys)
	var now survivors
	isBack := func() bool {
		now = s.readUsage()
		return now.router.isBackTo(morning.router, keys) && now.allocator.isBackTo(morning.allocator, 0)
	}
	if !rig.Await(s.Context(), patience, func() bool { return isBack() || s.Failed() || !sleep(s.Context(), syncEvery) }) {
		s.Errorf("at the start %v; at the end %v", morning, now)
		stacks, _ := rig.Get(s.routers[0].life().AdminURL + "/debug/pprof/goroutine?debug=1")
		s.Logf("the router's goroutines:\n%s", stacks)
	}
	s.logf("At the end: %v. The router has %d searches open", now, now.router.searches)
}

// isBackTo allows for what starts at its first use, and then stays.
func (u usage) isBackTo(before usage, keys int) bool {
	const goroutines, descriptors, heap = 4, 2, 4 << 20
	return u.goroutines <= before.goroutines+goroutines &&
		u.descriptors <= before.descriptors+descriptors &&
		u.heap <= before.heap+heap+keys*heapOfAKey+u.searches*heapOfASearch
}

// checkPasses checks that a call tries each endpoint about once while every cluster is down.
func (s *studio) checkPasses() {
	const callers, callsEach, endpoints = 20, 20, 3
	s.stock.SetDown(true)
	for _, r := range s.allocators {
		s.kill(r.life())
	}
	isUp := func(c allocator.ClusterStatus) bool { return c.State != allocator.StateDown }
	rig.Await(s.Context(), patience, func() bool { return !slices.ContainsFunc(s.status(s.routers[0].life()).Clusters, isUp) })
	var calls sync.WaitGroup
	for range callers {
		calls.Go(func() {
			for range callsEach {
				if _, err := s.clients[0].Allocate(s.Context(), &allocationpb.AllocationRequest{}); !errors.Is(err, allocator.ErrUnavailable) {
					s.Errorf("with every cluster down, a call's error was %v", err)
				}
			}
		})
	}
	calls.Wait()
	passes := float64(s.metric(s.routers[0].life(), "allocrouter_attempt_duration_seconds")) / (callers * callsEach * endpoints)
	s.logf("With every cluster down, a call made %.2f passes", passes)
	if passes < 0.9 || passes > 1.2 {
		s.Error("that should be about one")
	}
	s.stock.SetDown(false)
	for _, r := range s.allocators {
		s.restart(r)
	}
}
