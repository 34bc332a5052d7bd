package conformance_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/allocrouter/allocrouter/allocator"
)

const (
	orphanLabel = "allocrouter/orphan"
	keyLabel    = "allocrouter/key"
	// aRoom fills the servers in use before it takes a Ready one.
	aRoom = `"gameServerSelectors": [{"gameServerState": "ALLOCATED", "counters": {"rooms": {"minAvailable": 1}}}, {}], ` + increment
)

// addHosts adds n servers of 40 rooms, whose replies a relay can lose.
func (s *scene) addHosts(n int) {
	s.add(slices.Repeat([]gameServer{{Annotations: padding, Counters: counters{"rooms": {Capacity: 40}}}}, n)...)
}

// lose25Of100 returns how many calls each server was given to.
func (r router) lose25Of100(request string) map[string]int64 {
	given := map[string]int64{}
	recovered := 0
	for i := range 100 {
		if i%4 == 0 {
			r.relay.loseReply(func() {})
		}
		var report allocator.Report
		given[r.allocate(request, allocator.ReportTo(&report))]++
		if report.Attempts[len(report.Attempts)-1].Outcome == allocator.OutcomeRecovered {
			recovered++
		}
	}
	r.wantNoOrphan()
	if recovered != 25 {
		r.scene.Errorf("%d replies were recovered, want 25", recovered)
	}
	return given
}

// wantNoOrphan closes the router, which reports any search that is still open.
func (r router) wantNoOrphan() {
	r.scene.must(r.Close())
	for range len(r.orphans) {
		orphan := <-r.orphans
		r.scene.Errorf("an orphan is %s: %s", orphan.State, orphan.Reason)
	}
}

func (r router) nextOrphan() (orphan allocator.Orphan) {
	select {
	case orphan = <-r.orphans:
	case <-r.scene.ctx.Done():
		r.scene.Fatal("no orphan was reported")
	}
	return orphan
}

func TestLostRepliesLeakNoServer(t *testing.T) {
	onEach(t, func(s *scene) {
		s.addHosts(125)
		given := s.newRouter().lose25Of100(anyServer)
		allocated := s.allocated()
		if len(allocated) != 100 {
			s.Errorf("%d servers are allocated for 100 calls", len(allocated))
		}
		for _, gs := range allocated {
			if given[gs.Name] != 1 || gs.Labels[orphanLabel] != "" {
				s.Errorf("%s was given to %d callers and has the labels %v", gs.Name, given[gs.Name], gs.Labels)
			}
		}
	})
}

func TestLostRepliesRaiseACounterOnce(t *testing.T) {
	onEach(t, func(s *scene) {
		s.addHosts(5)
		given := s.newRouter().lose25Of100(aRoom)
		var total int64
		for _, gs := range s.servers() {
			rooms := gs.Counters["rooms"].Count
			total += rooms
			if rooms != given[gs.Name] {
				s.Errorf("%s counts %d rooms and was given to %d callers", gs.Name, rooms, given[gs.Name])
			}
		}
		if total != 100 {
			s.Errorf("%d rooms are taken for 100 calls", total)
		}
	})
}

func TestARepeatedKeyGetsOneServerThroughTwoRouters(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		request string
		rooms   int64
	}{"a whole server": {anyServer, 0}, "a room": {aRoom, 1}} {
		t.Run(name, func(t *testing.T) {
			onEach(t, func(s *scene) {
				s.addHosts(3)
				key := allocator.IdempotencyKey("match 1, any text: é")
				for _, r := range []router{s.newRouter(), s.newRouter()} {
					r.relay.loseReply(func() {})
					first := r.allocate(test.request, key)
					repeat := r.allocate(test.request, key)
					gs := s.theAllocated()
					if rooms := gs.Counters["rooms"].Count; first != gs.Name || repeat != gs.Name || rooms != test.rooms {
						s.Errorf("got %s and %s with %d rooms taken, want %s with %d", first, repeat, rooms, gs.Name, test.rooms)
					}
					r.wantNoOrphan()
				}
			})
		})
	}
}

// loseAndDisconnect makes a call that takes a server and fails, and leaves the relay down.
func (r router) loseAndDisconnect(request string, opts ...grpc.CallOption) {
	r.relay.loseReply(func() { r.relay.setDown(true) })
	if _, err := r.Allocate(r.scene.ctx, r.scene.request(request), opts...); !errors.Is(err, allocator.ErrOutcomeUnknown) {
		r.scene.Fatalf("got %v, want an unknown outcome", err)
	}
}

func TestAnOrphanIsMarkedWhenTheConnectionReturns(t *testing.T) {
	onEach(t, func(s *scene) {
		s.addHosts(2)
		r := s.newRouter()
		key := allocator.IdempotencyKey("m1")
		r.loseAndDisconnect(anyServer, key)
		r.relay.setDown(false)

		orphan := r.nextOrphan()
		gs := s.theAllocated()
		if orphan.State != allocator.OrphanMarked || orphan.Server.GetGameServerName() != gs.Name {
			s.Errorf("%q is reported as %s, want %s as marked", orphan.Server.GetGameServerName(), orphan.State, gs.Name)
		}
		if gs.Labels[orphanLabel] != "true" || gs.Labels[keyLabel] != "" {
			s.Errorf("the labels are %v, want the mark and no key", gs.Labels)
		}
		if s.newRouter().allocate(anyServer, key) == gs.Name {
			s.Error("a repeat of the key got the marked server")
		}
	})
}

func TestAnOrphanIsMarkedWhenItsCallerLeaves(t *testing.T) {
	onEach(t, func(s *scene) {
		s.addHosts(2)
		r := s.newRouter()
		ctx, leave := context.WithCancel(s.ctx)
		defer leave()
		r.relay.loseReply(leave)
		if _, err := r.Allocate(ctx, s.request(anyServer)); !errors.Is(err, context.Canceled) {
			s.Fatalf("got %v, want the call cancelled", err)
		}
		orphan := r.nextOrphan()
		gs := s.theAllocated()
		if orphan.State != allocator.OrphanMarked || gs.Labels[orphanLabel] != "true" {
			s.Errorf("the orphan is %s and has the labels %v, want it marked", orphan.State, gs.Labels)
		}
	})
}

func TestAnOrphanThatHostsRoomsIsReportedAndNotMarked(t *testing.T) {
	onEach(t, func(s *scene) {
		s.addHosts(2)
		r := s.newRouter()
		r.loseAndDisconnect(aRoom)
		r.relay.setDown(false)
		orphan := r.nextOrphan()
		gs := s.theAllocated()
		if orphan.State != allocator.OrphanUnmarked || gs.Labels[orphanLabel] != "" || gs.Counters["rooms"].Count != 1 {
			s.Errorf("the orphan is %s, with %v and %v; want it unmarked, with 1 room taken", orphan.State, gs.Labels, gs.Counters)
		}
	})
}

func TestAServerThatAnotherRouterGaveToTheKeyIsNotMarked(t *testing.T) {
	onEach(t, func(s *scene) {
		s.addHosts(2)
		r := s.newRouter()
		key := allocator.IdempotencyKey("m1")
		r.loseAndDisconnect(anyServer, key)
		given := s.newRouter().allocate(anyServer, key)
		r.relay.setDown(false)
		// A search that finds nothing wrong ends without a callback.
		for poll := time.Tick(20 * time.Millisecond); r.Status().OrphanSearches > 0; <-poll {
			s.must(s.ctx.Err())
		}
		if gs := s.theAllocated(); gs.Name != given || gs.Labels[orphanLabel] != "" || gs.Labels[keyLabel] == "" {
			s.Errorf("%s has the labels %v, want %s with its key and no mark", gs.Name, gs.Labels, given)
		}
	})
}
