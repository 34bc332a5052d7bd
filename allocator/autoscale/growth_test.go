package autoscale_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocationpb"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

func TestASpikeWaitsForOneBoot(t *testing.T) {
	for _, lag := range []time.Duration{200 * time.Millisecond, 3 * time.Second} {
		inWorld(t, func(w *world) {
			fleet := w.fleet(w.cluster("a"), "buffer=5&max=400", spec{Lag: lag})
			w.settle()
			median, longest := w.serve(arena(), evenly(150, 10*time.Second))
			between(w, "the median wait", median, boot/2, 16*time.Second)
			between(w, "the longest wait", longest, boot, 22*time.Second)
			time.Sleep(3 * time.Minute)
			between(w, "servers started", fleet.Stats().Started, 155, 165)
			between(w, "replicas afterwards", fleet.Stats().Replicas(), 155, 155)
		})
	}
}

func TestTheFirstMatchWakesAFleet(t *testing.T) {
	inWorld(t, func(w *world) {
		fleet := w.fleet(w.cluster("a", allocatortest.WithDirect()), "buffer=0&max=10", spec{Match: 20 * time.Second})
		w.settle()
		between(w, "servers started at rest", fleet.Stats().Started, 0, 0)
		took, _ := w.serve(arena(), evenly(1, 0))
		between(w, "the wait", took, boot, boot+3*time.Second)
		time.Sleep(30 * time.Second)
		between(w, "replicas after the match", fleet.Stats().Replicas(), 0, 0)
	})
}

func TestACallerThatOnlyRetriesWakesAFleetOnce(t *testing.T) {
	for _, keyed := range []bool{true, false} {
		inWorld(t, func(w *world) {
			fleet := w.fleet(w.cluster("a"), "buffer=0&max=100", spec{})
			w.settle()
			for range 20 {
				var err error
				if keyed {
					_, err = w.routers[0].Allocate(w.Context(), arena(), allocator.IdempotencyKey("match"))
				} else {
					_, err = w.routers[0].Allocate(w.Context(), arena())
				}
				if err == nil {
					between(w, "servers started", fleet.Stats().Started, 1, 2)
					return
				}
				time.Sleep(time.Second)
			}
			w.Error("it got no server")
		})
	}
}

func TestARouterWithoutTheWebhookCountsToo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fleet(w.cluster("a"), "buffer=0&max=100", spec{})
		embedded := w.newRouter(allocator.WithStore(w.store.NewClient()))
		w.settle()
		if _, err := embedded.Allocate(w.Context(), arena(), allocator.WaitForCapacity(2*boot)); err != nil {
			w.Error(err)
		}
	})
}

func TestASteadyStreamStopsWaitingAndSettles(t *testing.T) {
	for i, s := range []spec{
		{Match: 30 * time.Second},
		{Match: 30 * time.Second, Lag: 3 * time.Second},
		{Match: 30 * time.Second, Reuse: true},
		{Match: time.Minute, Boot: 30 * time.Second, Sync: 5 * time.Second},
		{},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			inWorld(t, func(w *world) {
				s.Boot = max(s.Boot, boot)
				fleet := w.fleet(w.cluster("a"), "buffer=0&max=5000", s)
				w.settle()
				played := w.play(arena(), atRandom(3, 20*s.Boot, uint64(i)), time.Minute)
				between(w, "percent that waited after three boots", played.percentWaitingAfter(3*s.Boot), 0, 5)
				stats := fleet.Stats()
				mostIdle := 3 * s.Boot.Seconds()
				if s.Reuse { // its buffer is Ready, and not booting
					mostIdle *= 2
				}
				between(w, "mean idle servers", stats.Idle.Seconds()/(20*s.Boot.Seconds()), 1, mostIdle)
				if s.Match > 0 {
					needed := int(3 * (s.Match + s.Boot).Seconds())
					late := stats.Answers[len(stats.Answers)/2:]
					between(w, "the lowest late answer", slices.Min(late), needed*8/10, needed*12/10)
					between(w, "the highest late answer", slices.Max(late), needed, needed*16/10)
				}
				between(w, "servers started for each match, buffer included", float64(stats.Started)/float64(len(played)), 0, 1.35)
			})
		})
	}
}

func TestMatchesThatComeInRoundsAreExpected(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fleet(w.cluster("a"), "buffer=0&max=5000", spec{Match: 30 * time.Second})
		w.settle()
		moments := evenly(360, 2*time.Minute)
		for i := range moments {
			moments[i] = moments[i].Truncate(5 * time.Second)
		}
		between(w, "percent that waited", w.play(arena(), moments, time.Minute).percentWaitingAfter(4*boot), 0, 5)
	})
}

func TestALullDoesNotShrinkTheBuffer(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fleet(w.cluster("a"), "buffer=0&max=5000", spec{})
		w.settle()
		w.serve(arena(), evenly(150, 30*time.Second))
		w.serve(arena(), evenly(50, 20*time.Second))
		between(w, "percent that waited", w.play(arena(), evenly(100, 20*time.Second), time.Minute).percentWaitingAfter(0), 0, 0)
	})
}

func TestAFleetReturnsToZeroAfterAStream(t *testing.T) {
	inWorld(t, func(w *world) {
		fleet := w.fleet(w.cluster("a"), "buffer=0&max=5000", spec{Match: 30 * time.Second})
		w.settle()
		w.serve(arena(), evenly(300, 100*time.Second))
		time.Sleep(5 * time.Minute)
		between(w, "replicas", fleet.Stats().Replicas(), 0, 0)
	})
}

func TestAnEvenStreamGivesALevelFleet(t *testing.T) {
	inWorld(t, func(w *world) {
		fleet := w.fleet(w.cluster("a"), "buffer=0&max=5000", spec{Match: 30 * time.Second, Lag: 3 * time.Second})
		w.settle()
		w.serve(arena(), evenly(900, 5*time.Minute))
		answers := fleet.Stats().Answers
		late := answers[len(answers)/2:]
		between(w, "the swing", slices.Max(late)-slices.Min(late), 0, 8)
	})
}

func room() *request {
	fleet := arena().GameServerSelectors[0].MatchLabels
	free := map[string]*allocationpb.CounterSelector{"rooms": {MinAvailable: 1}}
	return &request{
		GameServerSelectors: []*selector{
			{MatchLabels: fleet, GameServerState: allocationpb.GameServerSelector_ALLOCATED, Counters: free},
			{MatchLabels: fleet, Counters: free},
		},
		Counters: map[string]*allocationpb.CounterAction{"rooms": {Action: wrapperspb.String("Increment"), Amount: wrapperspb.Int64(1)}},
	}
}

func TestRoomsShareServers(t *testing.T) {
	for name, opts := range map[string][]allocatortest.Option{"stock": nil, "ours": {allocatortest.WithDirect()}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				fleet := w.fleet(w.cluster("a", opts...), "buffer=0&max=400", spec{})
				w.settle()
				_, longest := w.serve(room(), evenly(100, 5*time.Second))
				between(w, "the longest wait", longest, boot, 3*boot)
				between(w, "servers started", fleet.Stats().Started, 10, 12)
			})
		})
	}
}

func TestSeatsAreCountedByTheList(t *testing.T) {
	inWorld(t, func(w *world) {
		fleet := w.fleet(w.cluster("a"), "buffer=0&max=400", spec{})
		w.settle()
		party := room()
		party.Counters = nil
		party.Lists = map[string]*allocationpb.ListAction{"players": {AddValues: []string{"a", "b", "c", "d"}}}
		for _, s := range party.GameServerSelectors {
			s.Counters, s.Lists = nil, map[string]*allocationpb.ListSelector{"players": {MinAvailable: 4}}
		}
		w.play(party, evenly(20, 0), 8*time.Second)
		between(w, "servers for 20 parties, two to a server", fleet.Stats().Started, 10, 10)
	})
}

func TestRoomThatNobodyCanUseDoesNotCount(t *testing.T) {
	inWorld(t, func(w *world) {
		c := w.cluster("a")
		w.fleet(c, "buffer=0&max=400", spec{})
		w.settle()
		w.serve(arena(), evenly(10, 0)) // these have all their rooms free, but lack the label
		open := room()
		open.GameServerSelectors[0].MatchLabels = map[string]string{"open": "true"}
		open.Metadata = &allocationpb.MetaPatch{Labels: map[string]string{"open": "true"}}
		_, longest := w.serve(open, evenly(20, 0))
		between(w, "the longest wait", longest, boot, 4*boot)
	})
}
