package allocator_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/allocrouter/allocrouter/allocator"
	"github.com/allocrouter/allocrouter/allocator/allocatortest"
)

// likeTheChart is three replicas behind one address, which answer in batches.
func likeTheChart() []allocatortest.Option {
	return []allocatortest.Option{allocatortest.WithReplicas(3), allocatortest.WithBatches(500 * time.Millisecond)}
}

// askEach starts one call in each interval for span, and returns the answers in that order.
func askEach(w *world, router *allocator.Router, interval, span, limit time.Duration) []answer {
	return w.askAtOnce(int(span/interval), func(i int) answer {
		time.Sleep(time.Duration(i) * interval)
		return w.askWithin(limit, router)
	})
}

func TestOneRouterDoesNotMakeReplicasContend(t *testing.T) {
	inWorld(t, func(w *world) {
		a, _ := w.pair(likeTheChart()...)
		for _, got := range askEach(w, w.router(), 25*time.Millisecond, 5*time.Second, time.Minute) {
			w.wantServed(got, "a", 550*time.Millisecond)
		}
		for _, replica := range a.Replicas() {
			want(w, "conflicts", replica.Conflicts, 0)
			want(w, "keeps a warm connection", replica.Connections > 0, true)
		}
	})
}

func TestAClusterKeepsServingWhenOneReplicaHangs(t *testing.T) {
	for _, limit := range []time.Duration{700 * time.Millisecond, time.Minute} {
		for _, interval := range []time.Duration{25 * time.Millisecond, time.Second} {
			t.Run(fmt.Sprintf("a call each %v that allows %v", interval, limit), func(t *testing.T) {
				inWorld(t, func(w *world) { testOneReplicaHangs(w, interval, limit) })
			})
		}
	}
}

func testOneReplicaHangs(w *world, interval, limit time.Duration) {
	a, _ := w.pair(likeTheChart()...)
	router := w.router()
	w.wantServed(w.ask(router), "a", time.Second)
	inUse := slices.IndexFunc(a.Replicas(), func(r allocatortest.ReplicaStats) bool { return r.Calls > 0 })
	a.SetHung(true, inUse)

	callsAtFiveSeconds := make(chan int, 1)
	time.AfterFunc(5*time.Second, func() { callsAtFiveSeconds <- a.Replicas()[inUse].Calls })
	// The run outlasts the timeouts of the hung calls, and their lookups.
	answers := askEach(w, router, interval, 14*time.Second, limit)
	for _, got := range answers[3*time.Second/interval:] {
		w.wantServed(got, "a", 1100*time.Millisecond)
	}
	want(w, "calls to the hung replica", a.Replicas()[inUse].Calls, <-callsAtFiveSeconds)
}

func TestAGoAwayAndThenSilenceIsFailedOver(t *testing.T) {
	for _, opts := range [][]allocatortest.Option{nil, {allocatortest.WithSharedPort()}} {
		inWorld(t, func(w *world) {
			a, _ := w.pair(opts...)
			router := w.router()
			a.SetDelay(400 * time.Millisecond)
			time.AfterFunc(200*time.Millisecond, a.GoAwayThenSilence)
			w.wantServed(w.ask(router), "b", 3*time.Second-time.Millisecond)
		})
	}
}

func TestASlowAnswerAfterAGoAwayIsWaitedFor(t *testing.T) {
	inWorld(t, func(w *world) {
		a, b := w.pair()
		router := w.router()
		a.SetDelay(4 * time.Second)
		time.AfterFunc(200*time.Millisecond, func() { a.Drain(0) })
		w.wantServed(w.ask(router), "a", 4*time.Second)
		want(w, "servers taken", len(a.Allocated())+len(b.Allocated()), 1)
	})
}
